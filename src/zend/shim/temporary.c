/*
 * Throws when an object that must be kept does not outlive the statement that made it.
 *
 * Only the newest such object is watched, so that a statement in a loop may drop an older one.
 * The frames of its origin may have ended since: they are compared with live ones, never read.
 */

#include "php.h"
#include "ext/spl/spl_exceptions.h"
#include "zend_exceptions.h"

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
	/* The innermost function has the form `$x = make(); ... return $x;`, and its caller wants no result. */
	bool is_returned_in_vain;
} watched;

static bool is_php_code(const zend_execute_data *frame)
{
	return frame && frame->func && ZEND_USER_CODE(frame->func->type);
}

static bool returns_assigned_variable(const zend_execute_data *frame)
{
	const zend_op *op = frame->opline + 1, *end = frame->func->op_array.opcodes + frame->func->op_array.last;
	if (frame->opline->opcode != ZEND_DO_FCALL) {
		return false;
	}
	/* The second form is the optimizer's. */
	bool is_assign = op->opcode == ZEND_ASSIGN && op->op1_type == IS_CV;
	if (!is_assign && !(op->opcode == ZEND_QM_ASSIGN && op->result_type == IS_CV)) {
		return false;
	}
	for (uint32_t variable = is_assign ? op->op1.var : op->result.var; op < end; op++) {
		if (op->opcode == ZEND_RETURN && op->op1_type == IS_CV && op->op1.var == variable) {
			return true;
		}
	}
	return false;
}

void baton_watch(const zend_object *object, const char *message)
{
	int count = 0;
	const zend_execute_data *frame = EG(current_execute_data);
	for (; frame && count < (int) (sizeof watched.origins / sizeof(origin)); frame = frame->prev_execute_data) {
		if (is_php_code(frame)) {
			watched.origins[count++] = (origin) { frame, frame->opline, frame->call ? frame->call->func : NULL };
		}
	}
	frame = count ? watched.origins[0].frame : NULL;
	watched.is_returned_in_vain = frame && !frame->return_value && returns_assigned_variable(frame);
	watched.object = object;
	watched.message = message;
	watched.count = count;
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

static bool is_temporary(zend_uchar type)
{
	return type & (IS_VAR | IS_TMP_VAR);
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
		} else if (op->opcode != ZEND_VERIFY_RETURN_TYPE && op->opcode != ZEND_JMP_NULL) {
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
	bool is_unwanted = from == watched.origins || (from == watched.origins + 1 && watched.is_returned_in_vain);
	/* While an outer call ends, what goes is otherwise a local variable of the function that it called. */
	if (frame->opline == from->call ? is_unwanted
		: consumer(from, &slot) == frame->opline && holds(ZEND_CALL_VAR(frame, slot), object)) {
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

/* A `cast_object`. A function that tests its argument does not keep it: `abort_unless(make())`. */
int baton_cast(zend_object *object, zval *result, int type)
{
	zend_execute_data *frame = EG(current_execute_data);
	const origin *from = type == _IS_BOOL && frame ? origin_in(object, frame->prev_execute_data) : NULL;
	if (from && from->receiver == frame->func && GC_REFCOUNT(object) == 1 && frame->prev_execute_data->opline != from->call) {
		for (uint32_t at = 1; at <= MIN(ZEND_CALL_NUM_ARGS(frame), frame->func->common.num_args); at++) {
			if (holds(ZEND_CALL_ARG(frame, at), object)) {
				refuse();
				break;
			}
		}
	}
	return zend_std_cast_object_tostring(object, result, type);
}
