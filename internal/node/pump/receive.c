// Checking and answering what arrives.
#include "pump.h"

#include <endian.h>

#include "clock.h"

enum { SEEN_BITS = PUMP_SEEN_WORDS * 64, PLAUSIBLE_JUMP = 1 << 20, SETTLE_NS = 2000000 };

// Reads a message's number from the first bytes of its key. One that makes no sense is taken for the
// next in line, which then fails its check. Returns false for a straggler from an earlier flow.
static bool identify(const struct pump *p, const struct pump_qp *q, uint64_t word, uint32_t bytes, uint64_t *message)
{
	int unknown_bits = bytes < 8 ? 64 - 8 * bytes : 0;
	uint64_t ahead = (word - key_of(q->receive_key, q->next_arrival)) * MESSAGE_STEP_INVERSE;
	int64_t jump = bytes ? (int64_t)(ahead << unknown_bits) >> unknown_bits : 0, number = q->next_arrival + jump;

	*message = number >= 0 && jump > -PLAUSIBLE_JUMP && jump < PLAUSIBLE_JUMP ? (uint64_t)number : q->next_arrival;
	return bytes < 8 || number >= 0 || -(number >> PUMP_FLOW_SHIFT) > p->flow;
}

// Takes the messages before this one for missing, until they come.
void pump_skip_to(struct pump_qp *q, uint64_t message)
{
	for (uint64_t i = q->next_arrival; i < message && i < q->next_arrival + SEEN_BITS; i++)
		q->seen[i % SEEN_BITS / 64] &= ~(1ull << i % 64);
	if (message > q->next_arrival)
		q->next_arrival = message;
}

// Counts an arrival that may be late or repeated, and says whether it is the newest so far.
static bool note_arrival(struct pump *p, struct pump_qp *q, uint64_t message)
{
	bool newest = message >= q->next_arrival;

	if (q->seen) {
		uint64_t *word = &q->seen[message % SEEN_BITS / 64], bit = 1ull << message % 64;
		pump_skip_to(q, message + 1);
		bool remembered = q->next_arrival - message <= SEEN_BITS;
		if (remembered && *word & bit) {
			p->repeated++;
			return false;
		}
		*word |= remembered ? bit : 0;
		p->reordered += !newest;
	}
	p->arrived++;
	if (newest)
		q->next_arrival = message + 1;
	return newest;
}

static void play(struct pump *p, struct pump_qp *q, uint64_t message, uint64_t arrived_at)
{
	if (p->pongs) {
		q->answering = message;
	} else if (p->pings && q->timed == message + 1) {
		histogram_add(&p->latency, arrived_at - (p->ticks_per_request ? pump_due_at(p, q, message) : q->timed_at));
		q->timed = q->misses = 0;
		p->answered++;
	} else {
		return;
	}
	q->has_turn = true;
	pump_post(p, q);
}

static struct view target_view(const struct pump *p, const struct pump_qp *q, uint32_t size)
{
	return view_of(p->memory + area_offset(&p->targets, q, 0), size, 1);
}

// Says whether the first bytes of a ping-pong's target, 8 at most, are those of a later message than this one.
static bool overtaken(struct pump *p, const struct pump_qp *q, uint64_t message, struct view view, uint32_t length)
{
	uint64_t held;

	pump_load(p, &p->backing, view, length);
	return identify(p, q, view_word(view, 0, length, 0), length, &held) && held > message &&
	       payload_first_wrong(view, 0, length, key_of(q->receive_key, held)) == length;
}

// On UC a sender gives up on an answer that is late, so its next write may land before this one has been checked.
static bool check_played_write(struct pump *p, struct pump_qp *q, uint64_t message, uint32_t size)
{
	struct view view = target_view(p, q, size);
	uint32_t length = checked_length(p, size);
	uint64_t key = key_of(q->receive_key, message);

	pump_load(p, &p->backing, view, length);
	return payload_first_wrong(view, 0, length, key) == length ||
	       (!p->reliable && overtaken(p, q, message, view, length < 8 ? length : 8)) ||
	       pump_check(p, q, message, view, length, key);
}

static bool check_arrival(struct pump *p, struct pump_qp *q, uint64_t message, const struct ibv_wc *wc,
			  struct view view)
{
	uint64_t key = key_of(q->receive_key, message);
	const struct pump_shape *shape = shape_of(p, key);
	uint32_t length = wc->byte_len - p->grh_size, immediate = be32toh(wc->imm_data);
	struct pump_trouble wrong = {.qpn = q->qpn, .message = message};

	if (!p->checked_bytes)
		return true;
	if (length != shape->size) {
		wrong.kind = TROUBLE_LENGTH, wrong.expected = shape->size, wrong.found = length;
		wrong.offset = length < shape->size ? length : shape->size;
	} else if (has_immediate(shape->opcode) && (!(wc->wc_flags & IBV_WC_WITH_IMM) || immediate != (uint32_t)key)) {
		wrong.kind = TROUBLE_IMMEDIATE, wrong.expected = (uint32_t)key, wrong.found = immediate;
	} else if (is_send(shape->opcode)) {
		return pump_check(p, q, message, view, checked_length(p, length), key);
	} else if (p->pings || p->pongs) {
		return check_played_write(p, q, message, length);
	} else {
		return true; // A stream's writes are checked a round at a time, since the next may already be landing.
	}
	pump_fail(p, wrong);
	return false;
}

// Says whether the message is sound and the newest so far, and gives its number.
static bool take_message(struct pump *p, struct pump_qp *q, const struct ibv_wc *wc, uint64_t *number)
{
	struct view view = pool_view(p->pool, wc->wr_id);
	uint64_t message = q->next_arrival;

	view.skip = p->grh_size;
	if (p->pool->backing.gpu && wc->opcode == IBV_WC_RECV && wc->byte_len >= view.skip && wc->byte_len <= p->pool->size)
		pump_load(p, &p->pool->backing, view, checked_length(p, wc->byte_len - view.skip));
	if (p->reliable) {
		while (!takes_receive(shape_of(p, key_of(q->receive_key, message))->opcode))
			message++;
		if (p->windows_per_qp && !pump_take_invalidation(p, q, message, wc))
			return false;
	} else if (wc->wc_flags & IBV_WC_WITH_IMM) {
		identify(p, q, be32toh(wc->imm_data), 4, &message);
	} else {
		uint32_t length = wc->byte_len - p->grh_size;
		if (!identify(p, q, view_word(view, 0, length, 0), length, &message))
			return false;
	}
	*number = message;
	return check_arrival(p, q, message, wc, view) && note_arrival(p, q, message);
}

// q is NULL unless the QP has been looked up already.
void pump_take_receive(struct pump *p, struct pump_qp *q, const struct ibv_wc *wc)
{
	uint64_t arrived_at = p->pings ? clock_ticks() : 0, message;
	struct pump_receives *queue = pool_queue_of(p->pool, wc->wr_id);

	if (queue && !q)
		q = p->pool->srq ? route_of(p->poller, wc->qp_num)->qp : &p->qps[queue - p->pool->queues];
	if (!queue || !q) {
		pump_fail(p, stray(wc));
		return;
	}
	if (p->reliable && !p->takes_receives && !p->halted)
		pump_fail(p, stray(wc));
	bool newest = p->takes_receives && take_message(p, q, wc, &message);
	pool_free(p->pool, q, wc->wr_id);
	// Answering first is quicker, but the answer to that needs a receive too.
	if (p->pool->numbers || p->pool->depth * p->pool->queue_count == p->qp_count)
		pump_post_receives(p, q);
	if (newest)
		play(p, q, message, arrived_at);
	pump_post_receives(p, q);
}

// Nothing promises that a write's last byte lands last, so the rest gets a moment to follow.
static bool check_marked_write(struct pump *p, struct pump_qp *q, uint64_t message, struct view view, uint32_t length)
{
	uint64_t key = key_of(q->receive_key, message);

	if (payload_first_wrong(view, 0, length, key) == length)
		return true;
	nanosleep(&(struct timespec){.tv_nsec = SETTLE_NS}, NULL);
	return pump_check(p, q, message, view, length, key);
}

// Looks for plain writes, which raise no completion, by the mark in their last byte.
int pump_watch_memory(struct pump *p)
{
	uint32_t size = p->shapes[0].size;
	int found = 0;

	for (struct pump_qp *q = p->qps; q < p->qps + p->qp_count && !p->halted; q++) {
		struct view view = target_view(p, q, size);
		uint8_t mark = __atomic_load_n((uint8_t *)view.base + size - 1, __ATOMIC_ACQUIRE);
		if (mark == q->last_mark)
			continue;
		uint64_t arrived_at = p->pings ? clock_ticks() : 0, message = q->next_arrival;
		q->last_mark = mark;
		found++;
		if (p->reliable && mark != mark_of(message)) {
			pump_fail(p, (struct pump_trouble){
				.kind = TROUBLE_PAYLOAD, .qpn = q->qpn, .message = message, .offset = size - 1,
				.expected = (uint64_t)mark_of(message) << (size - 1) % 8 * 8, .found = (uint64_t)mark << (size - 1) % 8 * 8,
			});
			break;
		}
		message += (mark + 255 - mark_of(message)) % 255;
		uint32_t length = checked_length(p, size);
		// On UC, a later ping may be landing on this one.
		bool sound = !length || !p->reliable || check_marked_write(p, q, message, view, length);
		if (sound && note_arrival(p, q, message))
			play(p, q, message, arrived_at);
	}
	return found;
}

// Gives up on pings whose answer is overdue, waiting twice as long after each miss in a row.
void pump_expire_pings(struct pump *p, uint64_t first_ns, uint64_t longest_ns)
{
	uint64_t now = clock_ticks();

	for (struct pump_qp *q = p->qps; q < p->qps + p->qp_count; q++) {
		uint64_t wait_ns = q->misses < 16 && first_ns << q->misses < longest_ns ? first_ns << q->misses : longest_ns;
		if (q->timed && now - q->timed_at > wait_ns * p->poller->ticks_per_ns) {
			q->timed = 0;
			q->misses++;
			q->has_turn = true;
			p->answered++;
			pump_post(p, q);
		}
	}
}
