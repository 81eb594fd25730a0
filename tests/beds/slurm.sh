# shellcheck shell=bash
# A one-node Slurm cluster with four GPUs that are only device files, listed in an order of their own.
mkdir -p /run/munge /run/slurm/{state,spool,dev} /run/slurm/out
chmod 1777 /run/slurm/out
cd /run/slurm || exit
for minor in 0 1 2 3; do mknod -m 666 dev/nvidia$minor c 195 $minor; done
printf 'Name=gpu Type=a100 File=/run/slurm/dev/nvidia%s\n' '[2-3]' '[0-1]' >gres.conf
printf '%s\n' CgroupPlugin=cgroup/v1 ConstrainDevices=yes "ConstrainCores=${CONSTRAIN_CORES:-no}" >cgroup.conf
cat >slurm.conf <<EOF
ClusterName=test
SlurmctldHost=node1(127.0.0.1)
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmdSpoolDir=/run/slurm/spool
SlurmctldLogFile=$WORK/slurmctld.log
SlurmdLogFile=$WORK/slurmd.log
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
JobAcctGatherType=jobacct_gather/${ACCOUNTING:-cgroup}
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
MpiDefault=none
GresTypes=gpu
MailProg=/bin/true
NodeName=node1 NodeAddr=127.0.0.1 CPUs=${CPUS:-8} Gres=gpu:a100:4
PartitionName=gpu Nodes=node1 Default=YES State=UP
EOF
mungekey --create --keyfile=key
munged --force --key-file="$PWD/key" --pid-file="$PWD/munged.pid" --log-file="$PWD/munged.log" --seed-file="$PWD/seed"
slurmctld
slurmd -N node1
until [[ $(sinfo -ho %T) == idle ]]; do sleep .2; done
