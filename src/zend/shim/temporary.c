/*
 * Throws when an object that must be kept does not outlive the statement that made it.
 *
 * Only the newest such object is watched, so that a statement in a loop may drop an older one.
 * The frames of its origin may have ended since: they are compared with live ones, never read.
 */

#include "php.h"
#include "ext/spl/spl_exceptions.h"
#include "zend_exceptions.h"
#include "zend_vm_opcodes.h"

/* A frame of PHP code that was waiting for a call when the object was made. */
typedef struct {
	const zend_execute_data *frame;
	const zend_op *call;
	/* The function whose arguments that frame was collecting, if any. */
	const zend_function *receiver;
} origin;

static __thread struct {
	const zend_object *object;
	const char *message;
	/* Innermost first. */
	origin origins[8];
	int count;
	/* How many of them, from the innermost on, do no more with the object than return it. */
	int returning;
	/* The call of a function that took it as an argument only to test it. */
	const zend_op *tester;
} watched;

static bool is_php_code(const zend_execute_data *frame)
{
	return frame && frame->func && ZEND_USER_CODE(frame->func->type);
}

static bool is_temporary(zend_uchar type)
{
	return type & (IS_VAR | IS_TMP_VAR);
}

/* Other frames may be the engine's stand-ins, which have few of their fields set. */
static bool is_in_call(const zend_execute_data *frame)
{
	zend_uchar code = frame->opline->opcode;
	return code == ZEND_DO_FCALL || code == ZEND_DO_UCALL || code == ZEND_DO_ICALL || code == ZEND_DO_FCALL_BY_NAME;
}

static bool is_branch(const zend_op *op)
{
	uint32_t flags = zend_get_opcode_flags(op->opcode);
	return (ZEND_VM_OP1_FLAGS(flags) & ZEND_VM_OP_MASK) == ZEND_VM_OP_JMP_ADDR
		|| (ZEND_VM_OP2_FLAGS(flags) & ZEND_VM_OP_MASK) == ZEND_VM_OP_JMP_ADDR;
}

/* Whether the running call is `return call();`, or `$x = call(); ... return $x;` with no branch between. */
static bool returns_result(const zend_execute_data *frame)
{
	const zend_op *call = frame->opline, *op = call + 1;
	const zend_op *last = frame->func->op_array.opcodes + frame->func->op_array.last - 1;
	uint32_t slot = call->result.var;
	if (op->opcode == ZEND_ASSIGN && op->op1_type == IS_CV) {
		slot = op->op1.var;
	} else if (op->opcode == ZEND_QM_ASSIGN && op->result_type == IS_CV) {
		/* The optimizer's form of it. */
		slot = op->result.var;
	} else if (op->opcode != ZEND_RETURN && op->opcode != ZEND_VERIFY_RETURN_TYPE) {
		return false;
	}
	for (; op->opcode != ZEND_RETURN; op++) {
		if (op == last || is_branch(op)) {
			return false;
		}
	}
	return is_temporary(call->result_type) && op->op1_type != IS_CONST && op->op1.var == slot;
}

void baton_watch(const zend_object *object, const char *message)
{
	int count = 0, returning = 0;
	const zend_execute_data *frame = EG(current_execute_data);
	for (; frame && count < (int) (sizeof watched.origins / sizeof(origin)); frame = frame->prev_execute_data) {
		if (!is_php_code(frame)) {
			continue;
		}
		if (!is_in_call(frame)) {
			break;
		}
		returning += returning == count && returns_result(frame);
		watched.origins[count++] = (origin) { frame, frame->opline, frame->call ? frame->call->func : NULL };
	}
	watched.object = object;
	watched.message = message;
	watched.count = count;
	watched.returning = returning;
	watched.tester = NULL;
}

void baton_unwatch(const zend_object *object)
{
	if (watched.object == object) {
		watched.object = NULL;
	}
}

/* The origin of `object` in a live `frame` that has not gone back since, or NULL. */
static const origin *origin_in(const zend_object *object, const zend_execute_data *frame)
{
	if (watched.object != object || EG(exception) || !is_php_code(frame)) {
		return NULL;
	}
	const zend_op_array *code = &frame->func->op_array;
	for (const origin *it = watched.origins; it < watched.origins + watched.count; it++) {
		uintptr_t offset = (uintptr_t) it->call - (uintptr_t) code->opcodes;
		bool is_in_code = offset < code->last * sizeof(zend_op) && offset % sizeof(zend_op) == 0;
		if (it->frame == frame && is_in_code && it->call <= frame->opline && frame->opline < code->opcodes + code->last) {
			return it;
		}
	}
	return NULL;
}

/* The instruction, up to the running one, that uses up the result of the call; and in `slot`, where it finds that. */
static const zend_op *consumer(const origin *from, uint32_t *slot)
{
	*slot = from->call->result.var;
	for (const zend_op *op = from->call + 1; is_temporary(from->call->result_type) && op <= from->frame->opline; op++) {
		if (!(is_temporary(op->op1_type) && op->op1.var == *slot) && !(is_temporary(op->op2_type) && op->op2.var == *slot)) {
			continue;
		}
		if (op->opcode == ZEND_QM_ASSIGN || op->opcode == ZEND_JMP_SET || op->opcode == ZEND_COALESCE) {
			*slot = op->result.var;
		} else if (op->opcode != ZEND_VERIFY_RETURN_TYPE && op->opcode != ZEND_JMP_NULL && op->opcode != ZEND_FAST_CALL) {
			return op;
		}
	}
	return NULL;
}

static bool holds(const zval *value, const zend_object *object)
{
	return Z_TYPE_P(value) == IS_OBJECT && Z_OBJ_P(value) == object;
}

static void refuse(void)
{
	watched.object = NULL;
	zend_throw_exception(spl_ce_LogicException, watched.message, 0);
}

/* For an object that is being destroyed: `make();` or `if (make())`. */
void baton_refuse_if_dropped(const zend_object *object)
{
	zend_execute_data *frame = EG(current_execute_data);
	const origin *from = origin_in(object, frame);
	if (!from) {
		return;
	}
	uint32_t slot;
	/* While the call itself ends, what goes is its result or else a local variable of the function. */
	bool is_dropped = frame->opline == from->call
		? from <= watched.origins + watched.returning
		: frame->opline == watched.tester
			|| (consumer(from, &slot) == frame->opline && holds(ZEND_CALL_VAR(frame, slot), object));
	if (is_dropped) {
		refuse();
	}
}

/* For a running method of the object: `make()->method()`. */
void baton_refuse_if_called_in_passing(const zend_object *object)
{
	uint32_t slot;
	const origin *from = origin_in(object, EG(current_execute_data)->prev_execute_data);
	const zend_op *user = from && GC_REFCOUNT(object) == 1 ? consumer(from, &slot) : NULL;
	if (user && user->opcode == ZEND_INIT_METHOD_CALL) {
		refuse();
	}
}

/* Whether the running instruction is the test in `if (!$x) { ... } return;`, or in one of PHP's own functions. */
static bool returns_if_true(const zend_execute_data *frame)
{
	if (!is_php_code(frame)) {
		return true;
	}
	bool is_negated = frame->opline->opcode == ZEND_BOOL_NOT;
	const zend_op *branch = frame->opline + is_negated;
	return branch->opcode == (is_negated ? ZEND_JMPZ : ZEND_JMPNZ) && OP_JMP_ADDR(branch, branch->op2)->opcode == ZEND_RETURN;
}

/* A `cast_object`. It tells `abort_unless(make())` from a function that is given the object to work under. */
int baton_cast(zend_object *object, zval *result, int type)
{
	zend_execute_data *frame = EG(current_execute_data);
	const origin *from = type == _IS_BOOL && frame ? origin_in(object, frame->prev_execute_data) : NULL;
	if (from && from->receiver && from->receiver == frame->func && returns_if_true(frame)) {
		for (uint32_t at = 0; at < MIN(ZEND_CALL_NUM_ARGS(frame), frame->func->common.num_args); at++) {
			if (holds(ZEND_CALL_ARG(frame, at + 1), object)) {
				watched.tester = from->frame->opline;
			}
		}
	}
	return zend_std_cast_object_tostring(object, result, type);
}
