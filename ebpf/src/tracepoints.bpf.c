/* The programs on the kernel's tracepoints. They are one object, since each object's load reads all of the kernel's
 * types. tracepoints.rs mirrors the layouts. */
#include <linux/bpf.h>
#include <linux/in.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

/* The fields that are read of the kernel's structs. libbpf finds their offsets in the running kernel. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common { unsigned int inum; };
struct pid_namespace { struct ns_common ns; };
struct upid { int nr; struct pid_namespace *ns; };
struct pid { unsigned int level; struct upid numbers[1]; };
struct cfs_rq { int throttle_count; };
struct sched_entity { struct cfs_rq *cfs_rq; };
struct task_struct {
	unsigned int __state;
	int pid, wake_cpu;
	_Bool throttled;
	unsigned long jobctl;
	struct sched_entity se;
	struct pid *thread_pid;
};

struct net { struct ns_common ns; };
typedef struct { struct net *net; } possible_net_t;
struct net_device { possible_net_t nd_net; };
struct sock_common { possible_net_t skc_net; };
struct sock { struct sock_common __sk_common; };
struct skb_shared_info { unsigned short gso_size; };
struct sk_buff {
	struct net_device *dev;
	struct sock *sk;
	unsigned int len, data_len, end;
	int skb_iif;
	__u16 network_header, mac_header;
	unsigned char *head, *data;
};
struct trace_event_raw_kfree_skb { void *rx_sk; };
#pragma clang attribute pop

#include "drops.bpf.h"
#include "stalls.bpf.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";
