# A scheduler and workers on hosts that you can log in to with a key. Edit the marked lines, then run:
#
#   daskkm fit /shared/data/ -k 6 -o model.parquet --cluster cluster_configs/ssh.yaml
#
# Every host needs daskkm, and the workers must see the data under the same path as this machine.

type: ssh

# Passed to distributed.SSHCluster.
options:
  # The first host runs the scheduler, the rest a worker each. Name it twice to give it both.
  hosts: [node1, node1, node2]            # EDIT
  remote_python: /opt/daskkm/bin/python   # EDIT, or remove if it has the same path as here.

  # Passed to asyncssh.connect, which also reads ~/.ssh/config and ~/.ssh/known_hosts.
  # connect_options:
  #   username: me
  #   client_keys: [~/.ssh/id_ed25519]

  # Passed to distributed.Scheduler.
  scheduler_options:
    idle_timeout: 1 hour                  # Ends the cluster if this machine is cut off or killed.
    # port: 8786                          # A free one by default; fix it for a firewall.
    # interface: eth1                     # The network that this machine and the workers reach.

  # Passed to distributed.Nanny. By default a worker takes all of its host's cores and memory.
  # worker_options:
  #   nthreads: 8
  #   memory_limit: 32GB
  #   local_directory: /scratch
