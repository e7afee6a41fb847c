#!/bin/sh
# Runs a command under mpirun on two network namespaces joined by veth. Start it inside
# `unshare --map-root-user --net --mount --uts`, whose own network becomes the first host.
# The link is cut when a file named `cut` appears in the working directory.
set -eu

if [ "$1" = --agent ]; then # Stands for ssh: --agent HOST COMMAND...
  shift 2
  exec ip netns exec second unshare --uts sh -c "hostname second; $*"
fi

mount -t tmpfs none /run
hostname first
ip netns add second
ip link add near type veth peer name far netns second
ip address add 192.0.2.1/24 dev near
ip -n second address add 192.0.2.2/24 dev far
for device in lo near; do ip link set "$device" up; done
for device in lo far; do ip -n second link set "$device" up; done

mpirun --allow-run-as-root --bind-to none --host 192.0.2.1:1,192.0.2.2:1 -n 2 \
  -x TRAINYARD_PLUGIN_PATH --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include 192.0.2.0/24 \
  --prtemca prte_if_include 192.0.2.0/24 --prtemca plm_ssh_agent "$0 --agent" "$@" &
job=$!
while kill -0 "$job" 2>/dev/null && [ ! -e cut ]; do sleep 0.05; done
ip link set near down
wait "$job"
