/* Counts the packets of registered flows that the kernel discards, by its reason. */

#define FLOWS 4096
#define VDIF_LEAD_BYTES 40
#define UDP_BYTES 8
#define UNSET_HEADER 0xffff

struct flow_key {
	/* The inode of the network namespace. */
	__u32 namespace;
	/* The probe's token, or else the source and destination ports. */
	__u32 name;
	__u8 is_by_ports, is_arriving, probe_at, kind;
};

struct drop_key {
	__u32 flow, reason;
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, FLOWS);
	__type(key, struct flow_key);
	__type(value, __u32);
} flows SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, FLOWS);
	__type(key, struct drop_key);
	__type(value, __u64);
} drops SEC(".maps");

/* A packet has no device before it is routed, or once it waits for a socket. */
static __always_inline __u32 namespace_of(__u64 *arguments, struct sk_buff *skb)
{
	__u32 namespace = BPF_CORE_READ(skb, dev, nd_net.net, ns.inum);

	if (!namespace)
		namespace = BPF_CORE_READ(skb, sk, __sk_common.skc_net.net, ns.inum);
	if (!namespace && bpf_core_field_exists(struct trace_event_raw_kfree_skb, rx_sk)) {
		struct sock *receiver = (void *)arguments[3];

		if (receiver)
			namespace = BPF_CORE_READ(receiver, __sk_common.skc_net.net, ns.inum);
	}
	return namespace;
}

/* NULL unless it is a whole UDP datagram. */
static __always_inline __u8 *udp_header(struct sk_buff *skb)
{
	__u8 ip[10], *header = BPF_CORE_READ(skb, head) + skb->network_header;

	if (bpf_probe_read_kernel(ip, sizeof ip, header))
		return 0;
	if (ip[0] >> 4 == 4 && ip[9] == IPPROTO_UDP && !(ip[6] & 0x3f) && !ip[7])
		return header + (ip[0] & 15) * 4;
	return ip[0] >> 4 == 6 && ip[6] == IPPROTO_UDP ? header + 40 : 0;
}

/* A payload that lies in pages can't be read here, so its ports stand in for its token. */
static __always_inline __u32 *flow_of(struct flow_key key, __u8 *udp, __u8 *linear_end, __u8 probe_at)
{
	__u8 *probe = udp + UDP_BYTES + probe_at;
	struct {
		__be32 name;
		__u8 kind;
	} __attribute__((packed)) start;

	key.is_by_ports = probe + sizeof start > linear_end;
	if (bpf_probe_read_kernel(&start, sizeof start, key.is_by_ports ? udp : probe))
		return 0;
	key.name = bpf_ntohl(start.name);
	key.probe_at = probe_at;
	key.kind = key.is_by_ports ? 0 : start.kind;
	return bpf_map_lookup_elem(&flows, &key);
}

SEC("tp_btf/kfree_skb")
int on_drop(__u64 *arguments)
{
	struct sk_buff *skb = (void *)arguments[0];
	__u8 *udp = udp_header(skb);

	if (!udp)
		return 0;

	__u8 *head = BPF_CORE_READ(skb, head), *data = BPF_CORE_READ(skb, data);
	__u8 *linear_end = data + (skb->len - skb->data_len);
	/* The stack notes the incoming interface late. Before that, a driver has taken the Ethernet header off. */
	int is_from_driver = !skb->sk && skb->mac_header != UNSET_HEADER && data > head + skb->mac_header;
	struct flow_key key = { .namespace = namespace_of(arguments, skb), .is_arriving = skb->skb_iif || is_from_driver };
	__u32 *flow = flow_of(key, udp, linear_end, 0);

	if (!flow)
		flow = flow_of(key, udp, linear_end, VDIF_LEAD_BYTES);
	if (!flow)
		return 0;

	/* A batch of GSO or GRO is as many datagrams as it has segments. */
	struct skb_shared_info *shared = (void *)head + skb->end;
	__u32 segment_bytes = BPF_CORE_READ(shared, gso_size), payload_bytes = data + skb->len - (udp + UDP_BYTES);
	__u64 packets = segment_bytes ? (payload_bytes + segment_bytes - 1) / segment_bytes : 1, none = 0;
	struct drop_key drop = { .flow = *flow, .reason = arguments[2] };
	__u64 *count = bpf_map_lookup_elem(&drops, &drop);

	if (!count) {
		bpf_map_update_elem(&drops, &drop, &none, BPF_NOEXIST);
		count = bpf_map_lookup_elem(&drops, &drop);
	}
	if (count)
		__sync_fetch_and_add(count, packets);
	return 0;
}
