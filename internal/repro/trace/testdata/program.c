// A verbs program for the tests of trace. It joins two QPs of one port, and does what its argument names: mostly one
// mistake. It exits with 1 if a request fails or does not complete.
#define _GNU_SOURCE
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { DEPTH = 64, SIZE = 1 << 14, PATIENCE_MS = 2500, THREADS = 4, PER_THREAD = 12 };

struct end {
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	enum ibv_mtu mtu;
	uint32_t psn, expected_psn;
	uint8_t reads_out, reads_in;
};

static const char *act;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct end a, b;

static bool is(const char *name) { return !strcmp(act, name); }

static void require(bool holds, const char *what)
{
	if (!holds) {
		printf("%s failed: %s\n", what, strerror(errno));
		exit(1);
	}
}

static long milliseconds(void)
{
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * 1000 + t.tv_nsec / 1000000;
}

static void make_end(struct end *e, int entries)
{
	const int rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
	*e = (struct end){.mtu = IBV_MTU_1024, .psn = 1000, .expected_psn = 1000, .reads_out = 4, .reads_in = 4};
	require((e->channel = ibv_create_comp_channel(context)), "ibv_create_comp_channel");
	if (is("extended"))
		e->cq = (void *)ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = entries});
	else
		e->cq = ibv_create_cq(context, entries, NULL, e->channel, 0);
	require(e->cq, "ibv_create_cq");
	require((e->mr = ibv_reg_mr(pd, calloc(2, SIZE), SIZE, rights)), "ibv_reg_mr");
	strcpy(e->mr->addr, "a secret payload");
	struct ibv_qp_init_attr_ex init = {
		.send_cq = e->cq, .recv_cq = e->cq, .cap = {DEPTH, DEPTH, 1, 1, 0}, .qp_type = IBV_QPT_RC, .pd = pd,
		.comp_mask = IBV_QP_INIT_ATTR_PD | (is("extended") ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};
	require((e->qp = ibv_create_qp_ex(context, &init)), "ibv_create_qp");
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = rights};
	require(!ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS), "INIT");
}

static void connect_to(struct end *e, struct end *peer)
{
	struct ibv_port_attr port;
	require(!ibv_query_port(context, 1, &port), "ibv_query_port");
	bool roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_RTR, .path_mtu = e->mtu, .dest_qp_num = peer->qp->qp_num, .rq_psn = e->expected_psn,
		.max_dest_rd_atomic = e->reads_in, .min_rnr_timer = 12, .sq_psn = e->psn, .retry_cnt = 3,
		.timeout = is("no-receive-for-ever") ? 20 : 15, // On a busy host, one of its many retries would time out.
		.rnr_retry = is("no-receive-for-ever") ? 7 : 3, .max_rd_atomic = e->reads_out,
		.ah_attr = {.dlid = port.lid, .port_num = 1, .is_global = roce, .grh = {.sgid_index = roce, .hop_limit = 64}},
	};
	require(!ibv_query_gid(context, 1, roce, &attr.ah_attr.grh.dgid), "ibv_query_gid");
	require(!ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER), "RTR");
	attr.qp_state = IBV_QPS_RTS;
	require(!ibv_modify_qp(e->qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
			       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC), "RTS");
}

static struct ibv_sge piece;
static struct ibv_send_wr request = {.sg_list = &piece, .num_sge = 1, .send_flags = IBV_SEND_SIGNALED};

static void post(enum ibv_wr_opcode opcode, int count)
{
	struct ibv_send_wr wr = request, *bad;
	for (wr.opcode = opcode; count--; wr.wr_id++)
		require(!(errno = ibv_post_send(a.qp, &wr, &bad)), "ibv_post_send");
}

static bool post_receive(void)
{
	struct ibv_sge room = {(uintptr_t)b.mr->addr, SIZE, b.mr->lkey};
	struct ibv_recv_wr *bad;
	return !ibv_post_recv(b.qp, &(struct ibv_recv_wr){.sg_list = &room, .num_sge = 1}, &bad);
}

static int poll_once(struct end *e, struct ibv_wc *wc)
{
	if (!is("extended"))
		return ibv_poll_cq(e->cq, 1, wc);
	struct ibv_cq_ex *cq = (void *)e->cq;
	int status = ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0});
	if (status)
		return status == ENOENT ? 0 : status;
	wc->status = cq->status;
	ibv_end_poll(cq);
	return 1;
}

// complete prints each error, and says whether all went well.
static bool complete(struct end *e, int count)
{
	bool well = true;
	for (long since = milliseconds(); count && milliseconds() - since < PATIENCE_MS; usleep(500)) {
		struct ibv_wc wc;
		int polled = poll_once(e, &wc);
		if (polled < 0)
			return printf("poll %d\n", polled), false;
		if (polled && wc.status)
			well = !printf("status %d\n", wc.status);
		if (polled)
			count--, since = milliseconds();
	}
	if (count)
		printf("%d never completed\n", count);
	return well && !count;
}

static bool send_some(int count)
{
	for (int i = 0; i < count; i++)
		require(post_receive(), "ibv_post_recv");
	post(IBV_WR_SEND, count);
	return complete(&a, count) && complete(&b, count);
}

static void *write_some(void *unused) { return post(IBV_WR_RDMA_WRITE, PER_THREAD), NULL; }

static bool write_from_threads(void)
{
	pthread_t threads[THREADS];
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], NULL, write_some, NULL);
	bool well = complete(&a, THREADS * PER_THREAD);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	return well;
}

static bool write_by_wr(int count)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(a.qp);
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED;
	for (int i = 0; i < count; i++) {
		ibv_wr_rdma_write(qp, b.mr->rkey, (uintptr_t)b.mr->addr);
		ibv_wr_set_sge(qp, piece.lkey, piece.addr, piece.length);
	}
	require(!ibv_wr_complete(qp), "ibv_wr_complete");
	return complete(&a, count);
}

static bool is_readable(int fd) { return poll(&(struct pollfd){fd, POLLIN, 0}, 1, PATIENCE_MS) > 0; }

static bool print_event(void)
{
	struct ibv_async_event event;
	if (!is_readable(context->async_fd) || ibv_get_async_event(context, &event))
		return false;
	printf("event %d on port %d\n", event.event_type, event.element.port_num);
	ibv_ack_async_event(&event);
	return true;
}

static bool move_traffic(void)
{
	if (is("read-depth") || is("no-read-depth"))
		return post(IBV_WR_RDMA_READ, 16), complete(&a, 16);
	if (is("no-receive") || is("no-receive-for-ever"))
		return post(IBV_WR_SEND, 1), complete(&a, 1);
	if (is("unsignalled")) {
		request.send_flags = 0;
		for (int i = 0; i < 10 * DEPTH; i++, usleep(2000))
			post(IBV_WR_RDMA_WRITE, 1);
		return true;
	}
	if (is("small-cq") || is("small-cq-unread"))
		return post(IBV_WR_RDMA_WRITE, DEPTH), sleep(1), complete(&a, DEPTH) || (is("small-cq-unread") && raise(SIGTERM));
	if (is("outside-local-mr") || is("deregistered-local-mr"))
		return post(IBV_WR_RDMA_READ, 1), complete(&a, 1);
	if (is("late-arm"))
		return post(IBV_WR_RDMA_WRITE, 1), usleep(500000), !ibv_req_notify_cq(a.cq, 0) && is_readable(a.channel->fd);
	if (is("busy-elsewhere")) // Its completion waits in the CQ, and that is no stall.
		return post(IBV_WR_RDMA_WRITE, 1), sleep(2), raise(SIGTERM);
	if (is("idle"))
		return send_some(1) && post_receive() && !complete(&b, 1) && raise(SIGTERM);
	if (is("full-queue")) {
		while (post_receive())
			;
		return post(IBV_WR_SEND, 1), complete(&a, 1);
	}
	if (is("many-calls"))
		for (int i = 0; i < 20000; i++)
			ibv_free_device_list(ibv_get_device_list(NULL));
	if (is("long-run")) {
		request.send_flags = 0;
		post(IBV_WR_RDMA_WRITE, DEPTH - 2);
		request.send_flags = IBV_SEND_SIGNALED;
		piece.length = 1000;
		return post(IBV_WR_RDMA_WRITE, 1), complete(&a, 1);
	}
	if (is("threads"))
		return write_from_threads();
	if (is("extended"))
		return write_by_wr(8);
	if (is("send") || is("psn-behind") || is("event"))
		return send_some(8) && (!is("event") || print_event());
	return post(IBV_WR_RDMA_WRITE, 8), complete(&a, 8);
}

int main(int argc, char **argv)
{
	setlinebuf(stdout);
	act = argv[argc - 1];
	struct ibv_device **devices = ibv_get_device_list(NULL);
	require(devices && *devices && (context = ibv_open_device(*devices)), "ibv_open_device");
	if (is("fork") && fork())
		wait(NULL);
	else if (is("fork"))
		require((context = ibv_open_device(*devices)), "ibv_open_device");
	require((pd = ibv_alloc_pd(context)), "ibv_alloc_pd");
	if (is("probe")) { // A program may try what it does not need.
		require(!ibv_create_cq(context, 1 << 30, NULL, NULL, 0), "a refusal");
		require(!ibv_query_device_ex(context, NULL, &(struct ibv_device_attr_ex){0}), "ibv_query_device_ex");
		struct ibv_mw *window = ibv_alloc_mw(pd, IBV_MW_TYPE_1);
		struct ibv_dm *memory = ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){.length = 64});
		require((!window || !ibv_dealloc_mw(window)) && (!memory || !ibv_free_dm(memory)), "freeing");
	}
	make_end(&a, is("small-cq") || is("small-cq-unread") ? 4 : DEPTH);
	make_end(&b, 4 * DEPTH);
	b.mtu = is("mtu") ? IBV_MTU_512 : b.mtu;
	a.psn += is("psn-ahead") ? 100 : is("psn-behind") ? -2 : 0;
	b.reads_in = is("read-depth") ? 1 : is("no-read-depth") ? 0 : b.reads_in;
	piece = (struct ibv_sge){(uintptr_t)a.mr->addr + (is("outside-local-mr") ? SIZE : 0), 64, a.mr->lkey};
	piece.length = is("mtu") ? 4096 : piece.length;
	request.wr.rdma.remote_addr = (uintptr_t)b.mr->addr + (is("outside-remote-mr") ? SIZE - 1 : 0);
	request.wr.rdma.rkey = b.mr->rkey;
	connect_to(&a, &b);
	if (!is("early"))
		connect_to(&b, &a);
	if (is("deregistered-local-mr") || is("deregistered-remote-mr"))
		ibv_dereg_mr(is("deregistered-local-mr") ? a.mr : b.mr);
	if (is("direct"))
		require(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {a.qp, &(struct mlx5dv_qp){0}}}, MLX5DV_OBJ_QP), "mlx5dv");
	bool well = move_traffic();
	if (is("early"))
		connect_to(&b, &a);
	if (is("crash") || is("killed"))
		raise(is("crash") ? SIGSEGV : SIGKILL);
	if (is("stay"))
		pause();
	ibv_destroy_qp(a.qp);
	ibv_destroy_qp(b.qp);
	return !well;
}
