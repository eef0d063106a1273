# shellcheck shell=bash
# A real cluster of one node, in namespaces of its own with no route out. Needs root, host.sh, engines.sh
# and images.sh.

CLUSTER=$STATE/kubernetes
CLUSTER_PROGRAMS=$STATE/kubernetes-programs
CLUSTER_CGROUP=sandboxer-test-kubernetes
NODE_ADDRESS=10.213.0.1
PAUSE_IMAGE='sandboxer-test-pause:latest'

install_cluster_programs() {
    require containerd runc nft:nftables ip:iproute2 openssl
    [[ -x /usr/lib/cni/ptp ]] || install_packages containernetworking-plugins
    [[ ! -x $CLUSTER_PROGRAMS/bin/kubelet ]] || return 0
    have micromamba || die "Kubernetes is installed from conda-forge, and micromamba is missing"
    say "Installing Kubernetes in $CLUSTER_PROGRAMS"
    quietly micromamba create --yes --prefix "$CLUSTER_PROGRAMS" --override-channels --channel conda-forge \
        kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd
}

# write_kubeconfig NAME TOKEN
write_kubeconfig() {
    cat >"$CLUSTER/$1.conf" <<YAML
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: $1}}]
users: [{name: $1, user: {token: "$2"}}]
clusters:
  - name: test
    cluster: {server: "https://$NODE_ADDRESS:443", certificate-authority: $CLUSTER/certificates/apiserver.crt}
YAML
}

write_cluster_settings() {
    local token
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >"$CLUSTER/tokens.csv"
    write_kubeconfig admin "$token"
    quietly openssl genrsa -out "$CLUSTER/accounts.key" 2048
    # The API server shows this to the kubelet, which trusts no other.
    quietly openssl req -x509 -key "$CLUSTER/accounts.key" -subj /CN=api-server -out "$CLUSTER/client.crt"
    mkdir "$CLUSTER/cni"
    cat >"$CLUSTER/cni/pods.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "10.213.128.0/17", "routes": [{"dst": "0.0.0.0/0"}]}}]}
JSON
    cat >"$CLUSTER/containerd.toml" <<TOML
version = 2
root = "$CLUSTER/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/$PAUSE_IMAGE"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$CLUSTER/cni"}
TOML
    cat >"$CLUSTER/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: false}, webhook: {enabled: false}, x509: {clientCAFile: $CLUSTER/client.crt}}
authorization: {mode: AlwaysAllow}
featureGates: {KubeletInUserNamespace: true}
cgroupDriver: cgroupfs
cgroupRoot: /$CLUSTER_CGROUP
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
clusterDNS: [10.213.1.10]
podLogsDir: $CLUSTER/logs
evictionHard: {memory.available: 10Mi, nodefs.available: 100Mi, imagefs.available: 100Mi}
imageGCHighThresholdPercent: 100
YAML
    # The ptp plugin enforces no NetworkPolicy. These rules stand in for a plugin that does.
    cat >"$CLUSTER/cut-off.nft" <<NFT
table inet cut_off {
    chain pods { type filter hook prerouting priority 0; iifname "veth*" drop; }
}
NFT
}

cgroup_hierarchies() { findmnt --noheadings --list --types cgroup,cgroup2 --output TARGET; }

prepare_node() {
    local folder setting file
    mount --make-rshared /
    for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
    hostname node
    ip link set lo up
    ip link add node0 type veth peer name node1
    ip address add "$NODE_ADDRESS/24" dev node0
    # The API's service address. There is no kube-proxy, so the API server listens there itself.
    ip address add 10.213.1.1 dev lo
    # The cluster's DNS, where only a test ever listens.
    ip address add 10.213.1.10 dev lo
    ip link set node0 up
    ip link set node1 up
    nft --file "$CLUSTER/cut-off.nft"
    # The kubelet would set these for the whole machine, so it is shown plain files that already agree.
    for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
        kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
        [[ -e /proc/sys/${setting%=*} ]] || continue
        file=$(mktemp -p /run)
        echo "${setting#*=}" >"$file"
        mount --bind "$file" "/proc/sys/${setting%=*}"
    done
    for folder in $(cgroup_hierarchies); do mkdir -p "$folder/$CLUSTER_CGROUP"; done
}

# supervise NAME ARGUMENT...: a test may kill the program, and keep it down with the file NAME.held.
supervise() {
    while true; do
        "$@" >>"$CLUSTER/$1.log" 2>&1 &
        echo $! >"$CLUSTER/$1.pid"
        wait $! || sleep 0.5
        while [[ -e $CLUSTER/$1.held ]]; do sleep 0.1; done
    done &
}

# The first process of the node's namespaces: when it ends, the kernel ends all the others.
run_node() {
    local admin=--kubeconfig=$CLUSTER/admin.conf key=$CLUSTER/accounts.key
    prepare_node
    supervise containerd --config "$CLUSTER/containerd.toml"
    supervise etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 \
        --advertise-client-urls http://127.0.0.1:2379 --log-level warn
    supervise kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$NODE_ADDRESS" \
        --cert-dir "$CLUSTER/certificates" --token-auth-file "$CLUSTER/tokens.csv" --authorization-mode RBAC \
        --service-account-key-file "$key" --service-account-signing-key-file "$key" \
        --service-account-issuer https://kubernetes.default.svc --service-cluster-ip-range 10.213.1.0/24 \
        --kubelet-client-certificate "$CLUSTER/client.crt" --kubelet-client-key "$key" \
        --kubelet-preferred-address-types InternalIP --secure-port 443
    until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.1; done
    ctr --namespace k8s.io images import "$CLUSTER/images.tar"
    rm "$CLUSTER/images.tar"
    until kubectl "$admin" get --raw /readyz; do sleep 0.5; done
    supervise kube-controller-manager "$admin" --leader-elect=false --secure-port 0 \
        --root-ca-file "$CLUSTER/certificates/apiserver.crt" \
        --controllers serviceaccount,nodelifecycle,root-ca-cert-publisher,deployment,replicaset,garbagecollector
    supervise kube-scheduler "$admin" --leader-elect=false --secure-port 0
    supervise kubelet "$admin" --config "$CLUSTER/kubelet.yaml" --root-dir "$CLUSTER/kubelet" \
        --node-ip "$NODE_ADDRESS" --container-runtime-endpoint unix:///run/containerd/containerd.sock
    wait
}

# Runs a command on the cluster's network, which is all that it can reach.
in_cluster() {
    nsenter --net="/proc/$(<"$CLUSTER.pid")/ns/net" \
        env "SANDBOXER_TEST_CLUSTER=$CLUSTER" "KUBECONFIG=$CLUSTER/sandboxer.conf" "$@"
}

as_cluster_admin() { in_cluster kubectl --kubeconfig "$CLUSTER/admin.conf" "$@"; }

node_is_ready() {
    [[ $(as_cluster_admin get node node --output 'jsonpath={.metadata.name}{.spec.taints}' 2>&1) == node ]]
}

start_cluster() {
    local deadline=$((SECONDS + 300))
    is_root || die "a cluster needs root"
    make_state_directory
    PATH=$CLUSTER_PROGRAMS/bin:$PATH
    install_cluster_programs
    ! is_running kubernetes || die "a cluster is already running in $CLUSTER"
    say "Starting a cluster in $CLUSTER"
    rm -rf "$CLUSTER"
    mkdir -m 700 "$CLUSTER"
    write_cluster_settings
    printf 'FROM %s\nENTRYPOINT ["sleep", "2147483647"]\n' "$BUSYBOX_IMAGE" |
        quietly docker build --tag "$PAUSE_IMAGE" -
    docker save --output "$CLUSTER/images.tar" "$TEST_IMAGE" "$PAUSE_IMAGE" sandboxer-test-server
    # shellcheck disable=SC2016
    detach kubernetes env --ignore-environment "PATH=$PATH" "HOME=$CLUSTER" "STATE=$STATE" \
        unshare --net --mount --uts --ipc --pid --fork --mount-proc --kill-child \
        bash -euc 'source "$1"; run_node' "$CLUSTER" "$CHECKOUT/scripts/lib/kubernetes.sh"
    STARTED_CLUSTER=1
    until sleep 2 && node_is_ready; do
        is_running kubernetes && ((SECONDS < deadline)) || die "the cluster did not start; see $CLUSTER.log"
    done
    quietly as_cluster_admin apply --filename "$CHECKOUT/deploy/kubernetes/sandboxes.yaml"
    write_kubeconfig sandboxer "$(as_cluster_admin --namespace sandboxer create token sandboxer --duration 24h)"
}

stop_cluster() {
    local folder deadline=$((SECONDS + 30))
    [[ -n ${STARTED_CLUSTER:-} ]] || return 0
    if is_running kubernetes; then kill -KILL "$(<"$CLUSTER.pid")"; fi
    for folder in $(cgroup_hierarchies); do
        while [[ -d $folder/$CLUSTER_CGROUP ]] && ((SECONDS < deadline)); do
            find "$folder/$CLUSTER_CGROUP" -depth -type d -delete 2>/dev/null || sleep 0.2
        done
    done
    rm -rf "$CLUSTER/containerd" "$CLUSTER/kubelet"
}

# test_on_cluster [PYTEST ARGUMENT... | benchmark]. Needs postgres.sh and team.sh.
test_on_cluster() {
    local status=0 suites=(tests/sandbox/test_backends.py tests/containment tests/kubernetes)
    SANDBOXER_TEST_BACKENDS=docker
    ensure_engines
    ensure_images
    ensure_postgres
    say "Building the server's image"
    build_server_image
    start_cluster
    if [[ ${1:-} == benchmark ]]; then
        in_cluster env "SANDBOXER_IMAGE=$TEST_IMAGE" "$VENV/bin/python" -m benchmarks.kubernetes || status=$?
    else
        # A test's time includes its wait for a turn on the cluster.
        in_cluster env SANDBOXER_TEST_BACKENDS=kubernetes "$VENV/bin/python" -m pytest -n 3 --timeout 600 \
            -p tests.kubernetes.turns --override-ini "testpaths=${suites[*]}" "$@" || status=$?
    fi
    # Nothing is said after pytest's summary.
    stop_cluster
    stop_started_engines 2>/dev/null
    return $status
}
