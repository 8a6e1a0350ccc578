# Workers as PBS jobs. Edit the three marked lines, then run on a login node:
#
#   daskkm fit /shared/data/ -k 6 -o model.parquet --cluster cluster_configs/pbs.yaml
#
# The compute nodes must see the data, your home folder and this Python under the same paths.

type: pbs
timeout: 30 minutes               # How long to wait in the queue.
# min_workers: 2                  # Start with this many. The default is all.

# Passed to dask_jobqueue.PBSCluster.
options:
  queue: compute                  # EDIT: a queue that `qstat -Q` lists.
  n_workers: 4                    # EDIT: the number of jobs, one worker each.
  memory: 32GB                    # EDIT: for each job.
  cores: 8                        # For each job.
  walltime: "02:00:00"            # Keep the quotes.
  job_name: daskkm
  log_directory: daskkm-logs
  # account: my-project
  # interface: ib0                # The network between the login node and the compute nodes.
  # local_directory: $TMPDIR      # A node's own disk, for what does not fit in memory.
  # job_script_prologue: [module load python]
  # job_extra_directives: [-m n]
  # shared_temp_directory: "~"    # Holds the temporary TLS key while the cluster runs.
  # resource_spec: nodes=1:ppn=8,mem=32gb   # For Torque; the default suits PBS Pro and OpenPBS.
