# Worker processes on this machine, listening on loopback only.
#
#   daskkm fit data/ -k 6 -o model.parquet --cluster cluster_configs/local.yaml

type: local

# Passed to distributed.LocalCluster.
options:
  n_workers: 2                    # They share the cores and the memory equally.
  # threads_per_worker: 4
  # memory_limit: 8GB             # For each worker.
  # local_directory: /scratch     # A fast disk for what does not fit in memory.
  # dashboard_address: 127.0.0.1:8787
