# SPDX-License-Identifier: Apache-2.0
# shellcheck shell=bash disable=SC2034,SC2154
#
# One monitor, one memstore OSD and the MDSs, for tools/with-ceph. Needs $root, common.sh and a
# network namespace of its own.

# tools/vm-run finds this by its label, and gives guests addresses in the same /16.
cluster_address=10.213.0.1
# The clients' address, where they have to be told from the daemons.
client_address=10.213.0.2
cluster_dir=
cluster_mds_names=(a b)
cluster_settings=()
declare -A cluster_pids=()

cluster_read_variables() {
	local setting

	cluster_ranks=${TENANTFS_CEPH_MDS:-1}
	[[ $cluster_ranks == [12] ]] || die "TENANTFS_CEPH_MDS is '$cluster_ranks', not 1 or 2"
	cluster_rtt=${TENANTFS_CEPH_RTT:-0}
	[[ $cluster_rtt =~ ^(0|[1-9][0-9]{0,5})$ ]] ||
		die "TENANTFS_CEPH_RTT is '$cluster_rtt', not a number of microseconds below a million"
	read -rd '' -a cluster_settings <<<"${TENANTFS_CEPH_CONFIG:-}" || true
	for setting in "${cluster_settings[@]}"; do
		[[ $setting =~ ^[a-z0-9_]+=. ]] || die "TENANTFS_CEPH_CONFIG has '$setting', not NAME=VALUE"
	done
}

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
		# So that the daemons' own connections come from the cluster's address.
		ms_bind_before_connect = true

		[client]
		ms_bind_before_connect = false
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
	EOF
	[ "$cluster_ranks" = 1 ] || cat >>"$cluster_dir/ceph.conf" <<-EOF
		# In 16.2 a rank that recovers may take a sound entry for corrupt, and abort:
		# https://tracker.ceph.com/issues/64058
		mds_abort_on_newly_corrupt_dentry = false
		mds_go_bad_corrupt_dentry = false
		# A new rank 0 also aborts if another rank reports the end of a client that it never knew.
		mds_metrics_update_interval = 86400
	EOF
}

cluster_keys() {
	local keyring=$cluster_dir/keyring name

	ceph-authtool "$keyring" --create-keyring --gen-key -n client.admin \
		--cap mon 'allow *' --cap osd 'allow *' --cap mds 'allow *' --cap mgr 'allow *'
	ceph-authtool "$keyring" --gen-key -n mon. --cap mon 'allow *'
	ceph-authtool "$keyring" --gen-key -n osd.0 \
		--cap mon 'allow profile osd' --cap mgr 'allow profile osd' --cap osd 'allow *'
	for name in "${cluster_mds_names[@]::cluster_ranks}"; do
		ceph-authtool "$keyring" --gen-key -n "mds.$name" \
			--cap mon 'allow profile mds' --cap mgr 'allow profile mds' --cap osd 'allow *' \
			--cap mds allow
	done
	# The monitor reads its own key from its data directory.
	ceph-mon --mkfs -i a --keyring "$keyring"
}

# In its own session, out of reach of the terminal's ^C, and dying with this shell.
# usage: cluster_spawn NAME COMMAND...
cluster_spawn() {
	CEPH_CONF=$cluster_dir/ceph.conf CEPH_ARGS='' setsid setpriv --pdeathsig KILL "${@:2}" \
		</dev/null >>"$cluster_dir/start.log" 2>&1 &
	cluster_pids[$1]=$!
	echo $! >"$cluster_dir/$1.pid"
	disown
}

# usage: cluster_spawn_daemon KIND.ID
cluster_spawn_daemon() {
	cluster_spawn "$1" "ceph-${1%.*}" -i "${1#*.}" --foreground
}

# Start the daemons that ceph-fault has asked for.
cluster_respawn() {
	local daemon

	for daemon in "${!cluster_pids[@]}"; do
		[ -e "$cluster_dir/$daemon.wanted" ] || continue
		cluster_spawn_daemon "$daemon"
		rm "$cluster_dir/$daemon.wanted"
	done
}

# Route TCP between the cluster and its clients, guests included, through a device that holds each
# packet and hands it back. The rules must come before the one that delivers local packets.
cluster_delay() {
	local table=100

	cluster_spawn delay "$root/tools/dev/lib/ceph-delay.py" delay "$cluster_rtt" "$cluster_address"
	until ip link show delay &>/dev/null; do
		kill -0 "${cluster_pids[delay]}" || return
		sleep 0.05
	done
	# The kernel does not forward a guest's packet whose socket it has found by early demux.
	echo 0 >/proc/sys/net/ipv4/ip_early_demux &&
		echo 1 >/proc/sys/net/ipv4/ip_forward &&
		echo 1 >/proc/sys/net/ipv4/conf/delay/accept_local &&
		echo 0 | tee /proc/sys/net/ipv4/conf/{all,default,delay}/rp_filter &&
		ip -batch - <<-EOF
			link set delay mtu 65535 txqueuelen 10000 up
			address add $client_address/32 dev delay
			route add default dev delay src $client_address table $table
			rule add priority 1 iif delay goto 5
			rule add priority 2 from $cluster_address to $cluster_address goto 5
			rule add priority 3 to $cluster_address ipproto tcp table $table
			rule add priority 4 from $cluster_address ipproto tcp table $table
			rule add priority 5 table local
			rule delete priority 0
		EOF
}

# In the background, so that a signal need not wait for the step.
cluster_step() {
	"$@" &
	wait $!
}

cluster_setup() {
	cluster_step timeout 120 "$root/tools/dev/lib/ceph-setup.py" "$@"
}

cluster_boot() {
	local fsid osd_uuid rank
	local -x CEPH_CONF=$cluster_dir/ceph.conf CEPH_ARGS='' PATH=$PATH:/usr/sbin:/sbin

	read -r fsid </proc/sys/kernel/random/uuid
	read -r osd_uuid </proc/sys/kernel/random/uuid
	mkdir "$cluster_dir"/{mon,osd,mds} &&
		ip link set lo up &&
		ip address add "$cluster_address/32" dev lo label lo:ceph &&
		cluster_configure "$fsid" &&
		cluster_step cluster_keys || return
	cluster_spawn_daemon mon.a
	cluster_step ceph-osd -i 0 --mkfs --osd-uuid "$osd_uuid" --no-mon-config &&
		cluster_setup create "$osd_uuid" "$cluster_ranks" "${cluster_settings[@]}" || return
	cluster_spawn_daemon osd.0
	# One at a time, so that the order of the names is that of the ranks.
	for ((rank = 0; rank < cluster_ranks; rank++)); do
		cluster_spawn_daemon "mds.${cluster_mds_names[rank]}"
		((rank + 1 == cluster_ranks)) || cluster_setup wait $((rank + 1)) || return
	done
	cluster_setup finish "$cluster_ranks" "${cluster_settings[@]}" || return
	((cluster_rtt == 0)) || cluster_delay
}

cluster_start() {
	local program

	cluster_read_variables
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
