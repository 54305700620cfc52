# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash disable=SC2034,SC2154
#
# One monitor, one memstore OSD and one MDS, for tools/with-ceph. Needs $root, common.sh and a
# network namespace of its own.

# tools/vm-run finds this by its label, and gives guests addresses in the same /16.
cluster_address=10.213.0.1
cluster_dir=
declare -A cluster_pids=()

cluster_configure() {
	cat >"$cluster_dir/ceph.conf" <<-EOF
		[global]
		fsid = $1
		mon_host = [v2:$cluster_address:3300,v1:$cluster_address:6789]
		auth_cluster_required = cephx
		auth_service_required = cephx
		auth_client_required = cephx
		keyring = $cluster_dir/keyring
		run_dir = $cluster_dir
		crash_dir = $cluster_dir/crash
		osd_pool_default_size = 1
		osd_pool_default_min_size = 1
		osd_pool_default_pg_autoscale_mode = off
		osd_crush_chooseleaf_type = 0

		[client]
		admin_socket = ""
		log_file = ""

		[mon]
		public_addr = $cluster_address
		log_file = $cluster_dir/\$name.log
		mon_data = $cluster_dir/mon
		mon_cluster_log_file = $cluster_dir/cluster.log
		mon_data_avail_crit = 0
		mon_allow_pool_delete = true
		mon_allow_pool_size_one = true
		mon_warn_on_pool_no_redundancy = false
		auth_allow_insecure_global_id_reclaim = false
		# Each step of the start waits for a proposal.
		paxos_propose_interval = 0.01
		paxos_min_wait = 0.005
		# There is no standby, and a busy machine delays beacons.
		mds_beacon_grace = 600

		[osd]
		public_addr = $cluster_address
		cluster_addr = $cluster_address
		log_file = $cluster_dir/\$name.log
		osd_data = $cluster_dir/osd
		osd_objectstore = memstore
		memstore_device_bytes = ${TENANTFS_CEPH_BYTES:-$((8 << 30))}
		osd_class_update_on_start = false
		osd_op_num_shards = 2
		# Only an orderly stop saves a memstore, for ceph-fault to start it again.
		osd_fast_shutdown = false

		[mds]
		public_addr = $cluster_address
		log_file = $cluster_dir/\$name.log
		mds_data = $cluster_dir/mds
		# A client that needs another's fresh change may wait for the next tick, by default 5 s.
		mds_tick_interval = 0.1
	EOF
}

cluster_keys() {
	local keyring=$cluster_dir/keyring

	ceph-authtool "$keyring" --create-keyring --gen-key -n client.admin \
		--cap mon 'allow *' --cap osd 'allow *' --cap mds 'allow *' --cap mgr 'allow *'
	ceph-authtool "$keyring" --gen-key -n mon. --cap mon 'allow *'
	ceph-authtool "$keyring" --gen-key -n osd.0 \
		--cap mon 'allow profile osd' --cap mgr 'allow profile osd' --cap osd 'allow *'
	ceph-authtool "$keyring" --gen-key -n mds.a \
		--cap mon 'allow profile mds' --cap mgr 'allow profile mds' --cap osd 'allow *' \
		--cap mds allow
	# The monitor reads its own key from its data directory.
	ceph-mon --mkfs -i a --keyring "$keyring"
}

# In its own session, out of reach of the terminal's ^C, and dying with this shell.
# usage: cluster_spawn KIND ID
cluster_spawn() {
	CEPH_CONF=$cluster_dir/ceph.conf CEPH_ARGS='' setsid setpriv --pdeathsig KILL \
		"ceph-$1" -i "$2" --foreground </dev/null >>"$cluster_dir/start.log" 2>&1 &
	cluster_pids[$1]=$!
	echo $! >"$cluster_dir/$1.pid"
	disown
}

# Start the daemons that ceph-fault has asked for.
cluster_respawn() {
	local daemon

	for daemon in osd.0 mds.a; do
		[ -e "$cluster_dir/${daemon%.*}.wanted" ] || continue
		cluster_spawn "${daemon%.*}" "${daemon#*.}"
		rm "$cluster_dir/${daemon%.*}.wanted"
	done
}

# In the background, so that a signal need not wait for the step.
cluster_step() {
	"$@" &
	wait $!
}

cluster_boot() {
	local fsid osd_uuid
	local -x CEPH_CONF=$cluster_dir/ceph.conf CEPH_ARGS='' PATH=$PATH:/usr/sbin:/sbin

	read -r fsid </proc/sys/kernel/random/uuid
	read -r osd_uuid </proc/sys/kernel/random/uuid
	mkdir "$cluster_dir"/{mon,osd,mds} &&
		ip link set lo up &&
		ip address add "$cluster_address/32" dev lo label lo:ceph &&
		cluster_configure "$fsid" &&
		cluster_step cluster_keys || return
	cluster_spawn mon a
	cluster_step ceph-osd -i 0 --mkfs --osd-uuid "$osd_uuid" --no-mon-config &&
		cluster_step timeout 120 "$root/tools/lib/ceph-setup.py" create "$osd_uuid" || return
	cluster_spawn osd 0
	cluster_spawn mds a
	cluster_step timeout 120 "$root/tools/lib/ceph-setup.py" wait
}

cluster_start() {
	local program

	for program in ceph-mon ceph-osd ceph-mds ceph-authtool; do
		command -v $program >/dev/null || die "$program is missing; 'make setup' installs it"
	done
	# Not TMPDIR: the path of a daemon's socket must be short. Anyone may read the configuration.
	cluster_dir=$(mktemp -d /tmp/with-ceph.XXXXXX)
	chmod 755 "$cluster_dir"
	echo $$ >"$cluster_dir/with-ceph.pid"
	cluster_boot </dev/null >>"$cluster_dir/start.log" 2>&1 || {
		tail -n 15 "$cluster_dir"/*.log >&2
		die "the cluster did not start"
	}
}

cluster_remove() {
	[ -z "$cluster_dir" ] || rm -rf --one-file-system "$cluster_dir"
}
