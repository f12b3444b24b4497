/* Hands the packets of registered flows, or of a stream, to user space, and all else to the stack untouched. A packet
 * goes whole to an AF_XDP socket, or its head goes to a ring buffer. lib.rs mirrors the constants and structs. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define SLOTS 256
#define QUEUES 256
#define RINGS 1024
#define ANY_QUEUE 0xffffffff
#define IP_BYTES 12 /* the Ethernet type and the start of either header */
#define PROBE_BYTES 18
#define SEQUENCE_MASK ((1ull << 40) - 1)
#define VDIF_LEAD_BYTES 40
#define HEAD_BYTES 128
#define NOTE_MAGIC 0x57504e31
#define UNUSUAL (-1)

/* Without CAP_PERFMON, older kernels refuse a narrow store to a word of the stack that holds a number. So all that a
 * helper is pointed at is made of whole words, and written as such. */
#define WORDS __attribute__((aligned(8)))

/* A map's values are aligned only to 8 bytes. So a counter that each packet writes has a cache line of space after it,
 * and the first has as much before it. */
struct counter {
	__u64 packets;
	__u64 space[7];
};

/* A flow's rule lives in the slot that the low bits of its token name. */
struct rule {
	__u32 token;
	__u16 port; /* 0 in a free slot */
	__u8 counted_kind;
	__u8 probe_at;
	__u32 socket_queue; /* frames on this queue go to its socket */
	__u32 ring; /* the heads of all others go here */
	__u64 checked_queue; /* one more than the queue of the latest packet that isn't counted */
	__u64 queue_rings; /* so many queues each have a ring of their own, from `ring` up */
	__u64 space[6];
	struct counter queues[QUEUES];
};

/* Someone else's packets, told by where they are going. */
struct stream {
	__u32 address[4]; /* all zeros for any */
	__u16 port; /* 0 for no stream */
	__u8 ipv6;
	__u8 workers; /* how many share the sources' heads; 0 for whole frames to sockets */
	__u32 queue_rings; /* how many rings each worker has, which the queues take in turn */
};

/* An iperf3 client's stream has no token, and is told by where it comes from. */
struct iperf3_key {
	__u64 source[2];
	__u64 ports; /* 1 << 32 for IPv6, the source port << 16, and the destination port */
};

struct iperf3_stream {
	__u32 token; /* of the rule that takes it */
	__u32 has_64_bit_count;
};

/* Written over the start of the frame, whose addresses have done their job.
 * Metadata would be tidier, but some drivers and kernels have none. */
struct note {
	__u64 arrived; /* CLOCK_MONOTONIC */
	__u64 nic_arrived; /* the NIC's clock, or 0 */
	__u32 magic;
	__u32 frame_bytes;
	__u8 payload_at;
	__u8 traffic_class;
	__u8 ttl;
	__u8 probe_at; /* in the payload */
	__u16 payload_bytes;
	__u16 unused_too;
};

/* A frame's first bytes, with the note. */
struct head {
	__u64 words[HEAD_BYTES / 8];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, SLOTS);
	__type(key, __u32);
	__type(value, struct rule);
} rules SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct stream);
} stream SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, SLOTS);
	__type(key, struct iperf3_key);
	__type(value, struct iperf3_stream);
} iperf3_streams SEC(".maps");

/* Apart from the stream's rule, so that they can be read once it has gone and they stand still. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, QUEUES);
	__type(key, __u32);
	__type(value, struct counter);
} stream_packets SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, QUEUES);
	__type(key, __u32);
	__type(value, __u32);
} sockets SEC(".maps");

/* A ring buffer has a lock, so each takes the heads from one queue to one worker. User space makes them. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, RINGS);
	__type(key, __u32);
	__array(values, struct {
		__uint(type, BPF_MAP_TYPE_RINGBUF);
		__uint(max_entries, 65536);
	});
} rings SEC(".maps");

/* This variant needs kernel BTF and is loaded bound to one device, which rules out generic mode and test runs. */
#ifdef NIC_STAMPS
extern int bpf_xdp_metadata_rx_timestamp(const struct xdp_md *ctx, __u64 *timestamp) __ksym;
#endif

struct ipv4 {
	__u8 version_and_length, traffic_class;
	__be16 length, id, fragment;
	__u8 ttl, protocol;
};

struct ipv6 {
	__be16 version_and_class, label, length;
	__u8 protocol, ttl;
};

struct udp {
	__be16 source, port, length, checksum;
};

struct probe {
	__be32 token;
	__u8 kind, rest[11];
	__u8 vdif_length[2]; /* what these bytes are in a VDIF frame behind its prefix: little-endian, in units of 8 */
} WORDS;

static __always_inline int is_whole_udp(struct ipv4 *header)
{
	return header->protocol == IPPROTO_UDP && !(header->fragment & bpf_htons(0x3fff));
}

static __always_inline void *entry(void *map, __u64 index)
{
	__u64 key = index << 32 | index; /* for either byte order */

	return bpf_map_lookup_elem(map, &key);
}

static __always_inline struct rule *rule_of(struct udp *udp, struct probe *probe, __u32 probe_at)
{
	__u32 token = bpf_ntohl(probe->token);
	struct rule *rule = entry(&rules, token % SLOTS);

	if (!rule || !rule->port || rule->token != token || rule->port != bpf_ntohs(udp->port) ||
	    rule->probe_at != probe_at)
		return 0;
	return rule;
}

static __always_inline int has_vdif_length(struct probe *probe, __u32 payload_bytes)
{
	return (probe->vdif_length[0] | probe->vdif_length[1] << 8) * 8 + 8 == payload_bytes;
}

/* Before anything can fail, so that what the worker misses is known to be this host's loss. */
static __always_inline void count(struct xdp_md *ctx, struct rule *rule, __u8 kind)
{
	if (kind == rule->counted_kind)
		__sync_fetch_and_add(&rule->queues[ctx->rx_queue_index % QUEUES].packets, 1);
	else
		rule->checked_queue = (__u64)ctx->rx_queue_index + 1;
}

static __always_inline __u64 nic_stamp(struct xdp_md *ctx)
{
#ifdef NIC_STAMPS
	__u64 arrived = 0;

	if (!bpf_xdp_metadata_rx_timestamp(ctx, &arrived))
		return arrived;
#endif
	return 0;
}

static __always_inline int to_socket(struct xdp_md *ctx)
{
	return bpf_redirect_map(&sockets, ctx->rx_queue_index, XDP_DROP);
}

/* Returns 0 if that worked. */
static __always_inline int copy_head(struct xdp_md *ctx, struct head *head, __u64 frame_bytes)
{
#ifdef IN_PLACE
	struct head *start = (void *)(long)ctx->data;

	if ((void *)(start + 1) <= (void *)(long)ctx->data_end) {
		*head = *start;
		return 0;
	}
#endif
	__u64 bytes = frame_bytes < HEAD_BYTES ? frame_bytes : HEAD_BYTES;

	/* Keeps the compiler from testing a copy, whose bounds the verifier would not carry over. */
	asm volatile("" : "+r"(bytes));
	return bytes < sizeof(struct note) || bytes > HEAD_BYTES || bpf_xdp_load_bytes(ctx, 0, head, bytes);
}

/* The frame is dropped whole. Trimming it for a socket would leak pages on some kernels, and corrupt mlx5's counts. */
static __always_inline int head_to_ring(struct xdp_md *ctx, __u32 index, __u64 frame_bytes)
{
	void *ring = entry(&rings, index);
	struct head *head = ring ? bpf_ringbuf_reserve(ring, sizeof *head, 0) : 0;

	if (!head)
		return XDP_DROP;
	/* The worker polls, so nothing need be woken. */
	if (copy_head(ctx, head, frame_bytes))
		bpf_ringbuf_discard(head, BPF_RB_NO_WAKEUP);
	else
		bpf_ringbuf_submit(head, BPF_RB_NO_WAKEUP);
	return XDP_DROP;
}

static __always_inline int deliver(struct xdp_md *ctx, struct rule *rule, __u32 frame_bytes)
{
	__u32 queue = ctx->rx_queue_index;

	if (rule->socket_queue == queue || rule->socket_queue == ANY_QUEUE)
		return to_socket(ctx);
	return head_to_ring(ctx, rule->ring + (queue < rule->queue_rings ? queue : 0), frame_bytes);
}

/* Completes the note and writes it over the frame. Returns 0 if that worked. */
static __always_inline int write_note(struct xdp_md *ctx, struct note *note)
{
	note->arrived = bpf_ktime_get_ns();
	note->nic_arrived = nic_stamp(ctx);
	note->frame_bytes = bpf_xdp_get_buff_len(ctx);

	union {
		struct note note;
		__u64 words[4];
	} in = { *note };
	volatile __u64 out[] = { in.words[0], in.words[1], in.words[2], in.words[3] };

	return bpf_xdp_store_bytes(ctx, 0, (void *)out, sizeof out);
}

static __always_inline int hand_over_probe(struct xdp_md *ctx, struct note *note, struct rule *rule, __u8 kind)
{
	count(ctx, rule, kind);
	return write_note(ctx, note) ? XDP_DROP : deliver(ctx, rule, note->frame_bytes);
}

/* Rewrites iperf3's header, which is seconds, microseconds and a count from 1, as a probe of the flow's rule. The
 * workers then measure it like any other. Returns UNUSUAL, with the frame untouched, if no rule takes it. */
static __always_inline int try_iperf3(struct xdp_md *ctx, struct note *note, struct udp *udp, __u32 ip_at, __u8 ipv6)
{
	struct iperf3_key key = { .ports = (__u64)ipv6 << 32 | (__u64)bpf_ntohs(udp->source) << 16 | bpf_ntohs(udp->port) };
	__u64 header[3] = {};

	if (ipv6 ? bpf_xdp_load_bytes(ctx, ip_at + 8, key.source, 16) : bpf_xdp_load_bytes(ctx, ip_at + 12, key.source, 4))
		return UNUSUAL;

	struct iperf3_stream *known = bpf_map_lookup_elem(&iperf3_streams, &key);
	struct rule *rule = known ? entry(&rules, known->token % SLOTS) : 0;

	if (!known || !rule || !rule->port || rule->token != known->token ||
	    bpf_xdp_load_bytes(ctx, note->payload_at, header, 16))
		return UNUSUAL;

	__u64 time = bpf_be64_to_cpu(header[0]), sequence = bpf_be64_to_cpu(header[1]);
	__u64 sent = (time >> 32) * 1000000000 + (__u32)time * 1000ull;

	if (!known->has_64_bit_count) {
		/* The packets so far show how often the count has wrapped. */
		__u64 near = rule->queues[ctx->rx_queue_index % QUEUES].packets;

		sequence = near + (__s32)((sequence >> 32) - near);
	}
	sequence = (sequence - 1) & SEQUENCE_MASK;
	header[0] = bpf_cpu_to_be64((__u64)rule->token << 32 | (__u64)rule->counted_kind << 24 | sequence >> 16);
	header[1] = bpf_cpu_to_be64(sequence << 48 | sent >> 16);
	header[2] = bpf_cpu_to_be64(sent << 48);
	if (bpf_xdp_store_bytes(ctx, note->payload_at, header, PROBE_BYTES))
		return UNUSUAL;
	return hand_over_probe(ctx, note, rule, rule->counted_kind);
}

/* A source keeps to one worker, which so sees all its packets. Multiplying by 2^32 over the golden ratio
 * spreads neighbouring addresses and ports evenly. */
static __always_inline __u32 worker_of_source(__u32 address[4], struct udp *udp, __u32 workers)
{
	__u32 source = bpf_ntohl(address[0] ^ address[1] ^ address[2] ^ address[3]) + bpf_ntohs(udp->source);

	return (__u64)(source * 0x9e3779b9u) * workers >> 32;
}

/* The note covers the source address, which moves: IPv6's to the destination's place, and IPv4's over UDP's length
 * and checksum. Returns UNUSUAL, with the frame untouched, if it is not the stream's. */
static __always_inline int try_stream(struct xdp_md *ctx, struct note *note, struct udp *udp, __u32 ip_at, __u8 ipv6)
{
	__u32 from[4] WORDS = {}, to[4] WORDS = {};
	struct stream *rule = entry(&stream, 0);

	if (!rule || !rule->port || rule->port != bpf_ntohs(udp->port) || rule->ipv6 != ipv6)
		return UNUSUAL;
	if (ipv6 ? bpf_xdp_load_bytes(ctx, ip_at + 8, from, 16) || bpf_xdp_load_bytes(ctx, ip_at + 24, to, 16) :
		   bpf_xdp_load_bytes(ctx, ip_at + 12, from, 4) || bpf_xdp_load_bytes(ctx, ip_at + 16, to, 4))
		return UNUSUAL;

	__u32 *own = rule->address;

	if ((own[0] | own[1] | own[2] | own[3]) &&
	    ((own[0] ^ to[0]) | (own[1] ^ to[1]) | (own[2] ^ to[2]) | (own[3] ^ to[3])))
		return UNUSUAL;
	if (ipv6 ? bpf_xdp_store_bytes(ctx, note->payload_at - 24, from, 16) :
		   bpf_xdp_store_bytes(ctx, note->payload_at - 4, from, 4))
		return UNUSUAL;

	struct counter *counter = entry(&stream_packets, ctx->rx_queue_index % QUEUES);

	if (counter)
		__sync_fetch_and_add(&counter->packets, 1);
	if (write_note(ctx, note))
		return XDP_DROP;
	if (!rule->workers)
		return to_socket(ctx);

	__u32 first_ring = worker_of_source(from, udp, rule->workers) * rule->queue_rings;

	return head_to_ring(ctx, first_ring + ctx->rx_queue_index % rule->queue_rings, note->frame_bytes);
}

/* Reads nothing through ctx->data: mlx5 leaves the linear part of a jumbo frame empty. */
static __always_inline int take_any(struct xdp_md *ctx)
{
	struct {
		__be16 type;
		union {
			struct { __be16 tag, inner_type; };
			struct ipv4 v4;
			struct ipv6 v6;
		};
	} WORDS h = {}; /* Without CAP_PERFMON, helpers take only initialised memory. */
	struct {
		struct udp udp;
		struct probe probe;
	} u = {};
	struct note note = { .magic = NOTE_MAGIC };
	__u32 at = ETH_HLEN;

	if (bpf_xdp_load_bytes(ctx, at - 2, &h, IP_BYTES))
		return XDP_PASS;
	if (h.type == bpf_htons(ETH_P_8021Q)) {
		at += 4;
		if (bpf_xdp_load_bytes(ctx, at - 2, &h, IP_BYTES))
			return XDP_PASS;
	}

	__u32 ip_at = at;

	if (h.type == bpf_htons(ETH_P_IP)) {
		__u32 header_bytes = (h.v4.version_and_length & 15) * 4;

		if (!is_whole_udp(&h.v4) || header_bytes < 20)
			return XDP_PASS;
		note.traffic_class = h.v4.traffic_class;
		note.ttl = h.v4.ttl;
		at += header_bytes;
	} else if (h.type == bpf_htons(ETH_P_IPV6) && h.v6.protocol == IPPROTO_UDP) {
		note.traffic_class = bpf_ntohs(h.v6.version_and_class) >> 4;
		note.ttl = h.v6.ttl;
		at += 40;
	} else {
		return XDP_PASS;
	}

	int holds_probe = !bpf_xdp_load_bytes(ctx, at, &u, sizeof u.udp + PROBE_BYTES);

	if ((!holds_probe && bpf_xdp_load_bytes(ctx, at, &u.udp, sizeof u.udp)) || bpf_ntohs(u.udp.length) < 8)
		return XDP_PASS;
	note.payload_at = at + 8;
	note.payload_bytes = bpf_ntohs(u.udp.length) - 8;

	int may_be_probe = holds_probe && note.payload_bytes >= PROBE_BYTES;

	if (may_be_probe) {
		struct rule *rule;

		/* VDIF comes first: in time, its sequence number passes through every other flow's token. */
		if (has_vdif_length(&u.probe, note.payload_bytes) &&
		    note.payload_at + VDIF_LEAD_BYTES + PROBE_BYTES <= HEAD_BYTES) {
			struct probe inner = {};

			if (!bpf_xdp_load_bytes(ctx, note.payload_at + VDIF_LEAD_BYTES, &inner, PROBE_BYTES) &&
			    (rule = rule_of(&u.udp, &inner, VDIF_LEAD_BYTES))) {
				note.probe_at = VDIF_LEAD_BYTES;
				return hand_over_probe(ctx, &note, rule, inner.kind);
			}
		}
		if ((rule = rule_of(&u.udp, &u.probe, 0)))
			return hand_over_probe(ctx, &note, rule, u.probe.kind);
	}

	/* The stream's rule comes first, which spares its packets the lookup in iperf3's hash table. */
	int verdict = try_stream(ctx, &note, &u.udp, ip_at, h.type == bpf_htons(ETH_P_IPV6));

	if (verdict == UNUSUAL && may_be_probe)
		verdict = try_iperf3(ctx, &note, &u.udp, ip_at, h.type == bpf_htons(ETH_P_IPV6));
	return verdict == UNUSUAL ? XDP_PASS : verdict;
}

#ifdef IN_PLACE
/* Takes an untagged probe where it lies, or returns UNUSUAL with the frame untouched. It keeps off the stack, where
 * stores get speculation barriers unless the loader has CAP_PERFMON, which a server gives up. */
static __always_inline int take_usual(struct xdp_md *ctx, struct ethhdr *frame, const int ipv6)
{
	struct ipv4 *v4 = (void *)(frame + 1);
	struct ipv6 *v6 = (void *)(frame + 1);
	const __u8 udp_at = ETH_HLEN + (ipv6 ? 40 : 20);
	struct udp *udp = (void *)frame + udp_at;
	struct probe *probe = (void *)(udp + 1);

	if ((void *)probe + PROBE_BYTES > (void *)(long)ctx->data_end)
		return UNUSUAL;
	if (ipv6 ? v6->protocol != IPPROTO_UDP : v4->version_and_length != 0x45 || !is_whole_udp(v4))
		return UNUSUAL;

	struct rule *rule = rule_of(udp, probe, 0);
	int payload_bytes = bpf_ntohs(udp->length) - 8;

	if (!rule || payload_bytes < PROBE_BYTES || has_vdif_length(probe, payload_bytes))
		return UNUSUAL;
	count(ctx, rule, probe->kind);

	struct note *note = (void *)frame;
	__u8 traffic_class = ipv6 ? bpf_ntohs(v6->version_and_class) >> 4 : v4->traffic_class;
	__u8 ttl = ipv6 ? v6->ttl : v4->ttl;

	*note = (struct note){ .magic = NOTE_MAGIC, .payload_at = udp_at + 8, .traffic_class = traffic_class,
			       .ttl = ttl, .payload_bytes = payload_bytes };
	note->arrived = bpf_ktime_get_ns();
	note->nic_arrived = nic_stamp(ctx);
	note->frame_bytes = bpf_xdp_get_buff_len(ctx);
	return deliver(ctx, rule, note->frame_bytes);
}
#endif

SEC("xdp.frags")
int wirepace(struct xdp_md *ctx)
{
	int verdict = UNUSUAL;

	/* Older kernels let only a loader with CAP_PERFMON compare packet pointers, so there is a variant without. */
#ifdef IN_PLACE
	struct ethhdr *frame = (void *)(long)ctx->data;

	if ((void *)(frame + 1) <= (void *)(long)ctx->data_end) {
		if (frame->h_proto == bpf_htons(ETH_P_IP))
			verdict = take_usual(ctx, frame, 0);
		else if (frame->h_proto == bpf_htons(ETH_P_IPV6))
			verdict = take_usual(ctx, frame, 1);
	}
#endif
	return verdict == UNUSUAL ? take_any(ctx) : verdict;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
