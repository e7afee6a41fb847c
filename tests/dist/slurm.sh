#!/bin/sh
# Runs a command beside a Slurm cluster of two nodes with four GPUs each, whose files go to slurm/.
# Start it inside `unshare --map-root-user --net --mount --uts --pid --fork --mount-proc`, so that
# the cluster is seen by nothing else, and ends with the command.
set -eu
PATH=$PATH:/usr/sbin:/sbin
home=$PWD/slurm

if [ "$1" != --as-user ]; then
  mkdir -p "$home"
  hostname head
  ip link set lo up
  ip address add 192.0.2.1/32 dev lo # Without an address beside 127.0.0.1, names do not resolve.
  printf "%s localhost head node1 node2\n" 127.0.0.1 ::ffff:127.0.0.1 >"$home/hosts"
  mount --bind "$home/hosts" /etc/hosts
  mount -t tmpfs none /run
  # As root, Slurm would set each job's groups, which a user namespace forbids.
  exec unshare --map-user=nobody --map-group=nogroup "$0" --as-user "$@"
fi
shift

export SLURM_CONF="$home/slurm.conf"
cat >"$SLURM_CONF" <<END
ClusterName=yard
SlurmctldHost=head
SlurmUser=nobody
SlurmdUser=nobody
AuthInfo=socket=/run/munge.socket,cred_expire=5
StateSaveLocation=$home
SlurmdSpoolDir=/run/%n
TmpFS=/run/%n
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/%n.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MailProg=/bin/true
GresTypes=gpu
NodeName=node[1-2] NodeAddr=127.0.0.1 NodeHostname=head Port=[7001-7002] CPUs=32 Gres=gpu:4
PartitionName=all Nodes=ALL Default=YES
END
touch "$home/gpu0" "$home/gpu1" "$home/gpu2" "$home/gpu3"
echo "Name=gpu File=$home/gpu[0-3]" >"$home/gres.conf"

mungekey --keyfile=/run/munge.key
munged --force --key-file=/run/munge.key --socket=/run/munge.socket --pid-file=/run/munge.pid \
  --seed-file=/run/munge.seed --log-file="$home/munge.log"
slurmctld -c
for node in node1 node2; do
  mkdir "/run/$node"
  slurmd -N "$node"
done
"$@"
