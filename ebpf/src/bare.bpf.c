/* The least that gets a test packet to an AF_XDP socket with its arrival time: the benchmark's limit. */
#include <linux/bpf.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define PORT 7231
#define PORT_AT 36
#define HEAD_BYTES 128
#define SAMPLE 1024

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, 256);
	__type(key, __u32);
	__type(value, __u32);
} sockets SEC(".maps");

SEC("xdp.frags")
int bare(struct xdp_md *ctx)
{
	void *frame = (void *)(long)ctx->data;
	__be16 port = 0;

	if (frame + PORT_AT + sizeof port <= (void *)(long)ctx->data_end) {
		if (*(__be16 *)(frame + PORT_AT) != bpf_htons(PORT))
			return XDP_PASS;
		*(__u64 *)frame = bpf_ktime_get_ns();
	} else {
		/* mlx5 leaves the linear part of a jumbo frame empty. */
		if (bpf_xdp_load_bytes(ctx, PORT_AT, &port, sizeof port) || port != bpf_htons(PORT))
			return XDP_PASS;

		__u64 arrived = bpf_ktime_get_ns();

		bpf_xdp_store_bytes(ctx, 0, &arrived, sizeof arrived);
	}
#ifdef DROP
	/* One sender feeds this variant, so the count needs no lock. */
	static __u32 frames;

	if (++frames % SAMPLE)
		return XDP_DROP;
#endif
#ifdef TRIM
	int excess = bpf_xdp_get_buff_len(ctx) - HEAD_BYTES;

	if (excess > 0)
		bpf_xdp_adjust_tail(ctx, -excess);
#endif
	return bpf_redirect_map(&sockets, ctx->rx_queue_index, XDP_DROP);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
