#!/usr/bin/env bash
# Runs munged, slurmctld and two slurmd until it is ended. Start it in network and process namespaces
# of its own, so that it has only loopback and leaves nothing behind. Usage: boot_slurm.sh FOLDER
set -euo pipefail
home=$1
ip link set lo up
# The resolver counts a machine with 127.0.0.1 alone as having no IPv4.
ip address add 127.0.0.2/8 dev lo
mkdir "$home"/{state,n1,n2}
mungekey --create --keyfile "$home/munge.key"
munged --force --key-file "$home/munge.key" --socket "$home/munge.sock" --pid-file "$home/munge.pid" \
    --log-file "$home/munge.log" --seed-file "$home/munge.seed"
cat >"$home/slurm.conf" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge.sock,cred_expire=5
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/%n
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/%n.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
NodeName=n1 NodeAddr=127.0.0.1 Port=17001 CPUs=3
NodeName=n2 NodeAddr=127.0.0.1 Port=17002 CPUs=3
PartitionName=all Nodes=n1,n2 Default=yes State=up
END
export SLURM_CONF=$home/slurm.conf PATH=$PATH:/usr/sbin
slurmctld -D &
slurmd -D -N n1 &
slurmd -D -N n2 &
touch "$home/started"
wait -n
