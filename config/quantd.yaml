# quantd's settings. Every key is optional, and this file shows the defaults.
# Copy it to ~/.config/quantd/quantd.yaml, or pass it with `quantd --config FILE`.
# `quantd --check-config` tells you whether it is right. After a change, send SIGHUP
# (`systemctl reload`); the log names any setting that needs a restart.

# Worker threads. `auto` is one for each processor that the daemon may use.
threads: auto

# Memory for tensors that must be worked on whole, as HCT's are, in MiB. A job waits
# until there is enough. It also limits the weights and states of a model that is run.
# `auto` is half of the machine's.
memory_mib: auto

# Jobs that may run at once, sharing the workers. The others wait in the queue and
# hold no buffers. A more urgent job puts the least urgent running one back.
max_running_jobs: 4

# How often a running job saves its place, which bounds the work lost to a crash.
checkpoint_seconds: 5

# Exit after this many seconds with no client and no job to run. 0 means never.
idle_exit_seconds: 0

# Forget jobs, and their results, this many days after they ended. 0 means never.
retention_days: 0

# How long one `qctl query` may run, and how large its temporary files may grow, in MiB.
query_seconds: 60
query_temp_mib: 256

# `auto` uses the widest vector instructions that the processor has. `avx512`,
# `avx2` and `portable`, which is plain C, each ask for one level. All give the
# same bytes.
cpu_kernels: auto

# The GPUs to use: `auto` for all, `none`, or numbers from `qctl status` such as [0, 2].
gpus: auto

# The most that jobs may hold on each GPU, in MiB. An idle daemon holds none.
gpu_memory_mib: 512

# How long a GPU may take to answer before it is taken to hang, and the CPU takes its work.
gpu_patience_seconds: 60

# How long a GPU that was short of memory is left alone before it is tried again.
gpu_retry_seconds: 30

# The Python that runs models for `evaluate` and `calibrate`. It needs PyTorch and
# transformers. The default is $QUANTD_PYTHON, else the one that quantd was installed into.
# python: /opt/torch/bin/python

# Disk for what references gave, so that the next candidate costs less, in MiB. 0 keeps nothing.
evaluation_cache_mib: 4096

# A model that gets no further for this long is taken to hang, and its job fails.
runner_patience_seconds: 900

# error, warning, info or debug. The log goes to standard error.
log_level: info

# Serve the members of this group, as a shared daemon. Without it, only its own user.
# group: quantd

# The only directories that jobs may touch. A shared daemon needs some. A personal one
# with none goes wherever its user can.
roots: []

# Where the database and the journals of unfinished jobs are kept.
# The default is $XDG_STATE_HOME/quantd. A relative path starts at this file.
# If several hosts share your home, name a directory on each one's local disk.
# state_dir: ~/.local/state/quantd

# The default is $XDG_RUNTIME_DIR/quantd.sock if that directory exists and is yours, and else
# quantd.sock in state_dir. qctl does not read this file, so if you set both keys, give it
# --socket or QUANTD_SOCKET.
# socket: /run/user/1000/quantd.sock
