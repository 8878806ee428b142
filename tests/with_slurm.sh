#!/usr/bin/env bash
# Runs a command beside a one-node SLURM that listens only on loopback, and then takes that down.
# As root, after: apt-get install --no-install-recommends slurmctld slurmd slurm-client munge
#
#   tests/with_slurm.sh .venv/bin/pytest -m slow -k slurm
set -euo pipefail
state=$(mktemp -d)
chmod 755 "$state"
export SLURM_CONF=$state/slurm.conf
daemons=()

stop() {
    scancel --user "$(id -un)" 2> /dev/null || true
    kill "${daemons[@]}" 2> /dev/null || true
    wait
    rm -rf "$state"
}
trap stop EXIT

cat > "$SLURM_CONF" << END
ClusterName=loopback
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=${SLURM_PORT:-16817}
SlurmdPort=$((${SLURM_PORT:-16817} + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$state/munge.socket
SlurmUser=root
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=$(nproc) RealMemory=$(free -m | awk '/^Mem/ {print $2}')
PartitionName=main Nodes=ALL Default=YES State=UP
END

# The daemons bind to the address of the host's name.
getent ahostsv4 "$(hostname)" | grep -q '^127\.' || { echo "$(hostname) is not a loopback address." >&2; exit 1; }
mungekey --create --keyfile "$state/munge.key"
munged --foreground --key-file "$state/munge.key" --socket "$state/munge.socket" --pid-file "$state/munge.pid" \
    --seed-file "$state/munge.seed" &> "$state/munged.log" &
daemons+=($!)
timeout 30 bash -c 'until [ -S "$0" ]; do sleep 0.1; done' "$state/munge.socket"
for daemon in slurmctld slurmd; do
    "$daemon" -D &> "$state/$daemon.log" &
    daemons+=($!)
done
timeout 60 bash -c 'until sinfo -h -o %T 2> /dev/null | grep -qx idle; do sleep 0.5; done' || { tail "$state"/*.log; exit 1; }
"$@"
