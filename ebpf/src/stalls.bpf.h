/* Tells when a watched worker was kept from its CPU, and when an interrupt held that CPU for long. */

#define CPUS 1024
#define WORKERS_PER_CPU 4
#define LEAST_WAIT_NS 200000
#define LEAST_INTERRUPT_NS 100000

#define TASK_STOPPED_OR_TRACED 0xc
#define TASK_FROZEN 0x8000
#define JOBCTL_TRAP_FREEZE (1UL << 23)

/* A worker's state, and the kind of an event. */
enum kind { NOT_WAITING, RUNNABLE, THROTTLED, STOPPED, HARD_IRQ, SOFT_IRQ };

struct event {
	__u64 from, until;
	/* The worker, or the interrupt's number. */
	__u64 subject;
	/* The part of the time for which other tasks had the CPU. */
	__u64 busy_ns;
	__u32 cpu, kind;
	/* The task with the longest turn. */
	char task[16];
};

/* Only user space writes these. */
struct watched {
	struct {
		/* The inode of its PID namespace, and its number there. */
		__u64 id;
		__u64 since;
	} workers[WORKERS_PER_CPU];
};

struct wait {
	struct event event;
	__u64 turn_began, longest_turn_ns;
};

/* The waits change only under the lock of the CPU's run queue. */
struct cpu {
	struct wait waits[WORKERS_PER_CPU];
	__u64 interrupt_began[2];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, CPUS);
	__type(key, __u32);
	__type(value, struct watched);
} watched SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, CPUS);
	__type(key, __u32);
	__type(value, struct cpu);
} cpus SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 18);
} events SEC(".maps");

/* NULL unless a worker is watched there. */
static __always_inline struct watched *watched_on(__u32 cpu)
{
	struct watched *on = bpf_map_lookup_elem(&watched, &cpu);

	return on && (on->workers[0].id | on->workers[1].id | on->workers[2].id | on->workers[3].id) ? on : 0;
}

static __always_inline __u64 id_of(struct task_struct *task)
{
	struct pid *pid = task->thread_pid;
	struct upid *own = (void *)BPF_CORE_READ(task, thread_pid) + bpf_core_field_offset(pid->numbers) +
			   pid->level * bpf_core_type_size(struct upid);

	return (__u64)BPF_CORE_READ(own, ns, ns.inum) << 32 | (__u32)BPF_CORE_READ(own, nr);
}

/* Newer kernels throttle each task, and older ones the cgroup's whole queue. */
static __always_inline enum kind runnable_or_throttled(struct task_struct *task)
{
	if (bpf_core_field_exists(task->throttled))
		return task->throttled ? THROTTLED : RUNNABLE;
	if (bpf_core_field_exists(task->se.cfs_rq->throttle_count))
		return task->se.cfs_rq->throttle_count ? THROTTLED : RUNNABLE;
	return RUNNABLE;
}

static __always_inline enum kind why_leaving(struct task_struct *task, int is_preempted)
{
	if (is_preempted || !task->__state)
		return runnable_or_throttled(task);
	if (task->__state & (TASK_STOPPED_OR_TRACED | TASK_FROZEN) || task->jobctl & JOBCTL_TRAP_FREEZE)
		return STOPPED;
	return NOT_WAITING;
}

static __always_inline void begin_wait(struct wait *wait, enum kind kind, __u64 now)
{
	wait->event.kind = kind;
	wait->event.from = wait->turn_began = now;
	wait->event.busy_ns = wait->longest_turn_ns = 0;
}

/* A wait from before the worker was watched is one whose end was missed. */
static __always_inline void end_wait(struct wait *wait, __u32 cpu, __u64 id, __u64 watched_since, __u64 now)
{
	struct event *event = &wait->event;

	if (event->kind != NOT_WAITING && event->from >= watched_since && now - event->from >= LEAST_WAIT_NS) {
		event->until = now;
		event->subject = id;
		event->cpu = cpu;
		bpf_ringbuf_output(&events, event, sizeof *event, BPF_RB_NO_WAKEUP);
	}
	event->kind = NOT_WAITING;
}

static __always_inline void end_turn(struct wait *wait, struct task_struct *task, __u64 now)
{
	__u64 turn_ns = now - wait->turn_began;

	wait->turn_began = now;
	/* Task 0 is the idle one. */
	if (!task->pid)
		return;
	wait->event.busy_ns += turn_ns;
	if (turn_ns > wait->longest_turn_ns) {
		wait->longest_turn_ns = turn_ns;
		bpf_get_current_comm(wait->event.task, sizeof wait->event.task);
	}
}

SEC("tp_btf/sched_switch")
int on_switch(__u64 *arguments)
{
	struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
	__u32 number = bpf_get_smp_processor_id();
	struct watched *on = watched_on(number);
	struct cpu *cpu = bpf_map_lookup_elem(&cpus, &number);

	if (!on || !cpu)
		return 0;

	__u64 now = bpf_ktime_get_ns(), leaving = id_of(previous), coming = id_of(next);
	enum kind why = why_leaving(previous, (__u8)arguments[0]);

	for (int index = 0; index < WORKERS_PER_CPU; index++) {
		struct wait *wait = &cpu->waits[index];
		__u64 id = on->workers[index].id;

		if (!id)
			continue;
		if (wait->event.kind == RUNNABLE)
			end_turn(wait, previous, now);
		if (id == coming)
			end_wait(wait, number, id, on->workers[index].since, now);
		if (id == leaving)
			begin_wait(wait, why, now);
	}
	return 0;
}

SEC("tp_btf/sched_wakeup")
int on_wakeup(__u64 *arguments)
{
	struct task_struct *task = (void *)arguments[0];
	__u32 number = task->wake_cpu;
	struct watched *on = watched_on(number);
	struct cpu *cpu = bpf_map_lookup_elem(&cpus, &number);

	if (!on || !cpu)
		return 0;

	__u64 now = bpf_ktime_get_ns(), id = id_of(task);
	enum kind kind = runnable_or_throttled(task);

	for (int index = 0; index < WORKERS_PER_CPU; index++) {
		struct wait *wait = &cpu->waits[index];

		if (id && on->workers[index].id == id) {
			end_wait(wait, number, id, on->workers[index].since, now);
			begin_wait(wait, kind, now);
		}
	}
	return 0;
}

static __always_inline int time_interrupt(enum kind kind, __u32 which, int is_entry)
{
	__u32 number = bpf_get_smp_processor_id();
	struct cpu *cpu = bpf_map_lookup_elem(&cpus, &number);
	struct watched *on = watched_on(number);

	if (!cpu)
		return 0;

	__u64 *began = &cpu->interrupt_began[kind == SOFT_IRQ];
	struct event event = { .from = *began, .subject = which, .cpu = number, .kind = kind };

	*began = on && is_entry ? bpf_ktime_get_ns() : 0;
	if (!on || is_entry || !event.from)
		return 0;
	event.until = bpf_ktime_get_ns();
	if (event.until - event.from >= LEAST_INTERRUPT_NS)
		bpf_ringbuf_output(&events, &event, sizeof event, BPF_RB_NO_WAKEUP);
	return 0;
}

SEC("raw_tp/irq_handler_entry")
int on_irq_entry(__u64 *arguments)
{
	return time_interrupt(HARD_IRQ, arguments[0], 1);
}

SEC("raw_tp/irq_handler_exit")
int on_irq_exit(__u64 *arguments)
{
	return time_interrupt(HARD_IRQ, arguments[0], 0);
}

SEC("raw_tp/softirq_entry")
int on_soft_entry(__u64 *arguments)
{
	return time_interrupt(SOFT_IRQ, arguments[0], 1);
}

SEC("raw_tp/softirq_exit")
int on_soft_exit(__u64 *arguments)
{
	return time_interrupt(SOFT_IRQ, arguments[0], 0);
}
