/* Reading the caller's opcodes for what becomes of a Guard. */

#include "php.h"

/* Whether the caller drops the result of `call` at once, or only tests it. */
bool baton_result_is_discarded(const zend_execute_data *call)
{
	const zend_execute_data *caller = call->prev_execute_data;
	if (!caller || !caller->func || !ZEND_USER_CODE(caller->func->type)) {
		return false;
	}
	const zend_op *op = caller->opline;
	if (op->opcode != ZEND_DO_FCALL && op->opcode != ZEND_DO_ICALL && op->opcode != ZEND_DO_FCALL_BY_NAME) {
		return false;
	}
	if (op->result_type == IS_UNUSED) {
		return true;
	}
	if (!(op->result_type & (IS_VAR | IS_TMP_VAR))) {
		return false;
	}
	const zend_op *end = caller->func->op_array.opcodes + caller->func->op_array.last;
	for (const zend_op *user = op + 1; user < end; user++) {
		bool is_first = user->op1_type & (IS_VAR | IS_TMP_VAR) && user->op1.var == op->result.var;
		bool is_second = user->op2_type & (IS_VAR | IS_TMP_VAR) && user->op2.var == op->result.var;
		if (!is_first && !is_second) {
			continue;
		}
		switch (user->opcode) {
			case ZEND_FREE: case ZEND_BOOL: case ZEND_BOOL_NOT: case ZEND_BOOL_XOR:
			case ZEND_JMPZ: case ZEND_JMPNZ: case ZEND_JMPZ_EX: case ZEND_JMPNZ_EX:
#ifdef ZEND_JMPZNZ
			case ZEND_JMPZNZ:
#endif
			case ZEND_IS_IDENTICAL: case ZEND_IS_NOT_IDENTICAL: case ZEND_IS_EQUAL: case ZEND_IS_NOT_EQUAL:
			case ZEND_TYPE_CHECK: case ZEND_INSTANCEOF:
				return true;
			case ZEND_QM_ASSIGN: case ZEND_JMP_SET: case ZEND_COALESCE:
				/* These pass the value on. */
				if (user->result_type & (IS_VAR | IS_TMP_VAR)) {
					op = user;
					continue;
				}
				return false;
			case ZEND_VERIFY_RETURN_TYPE:
				continue;
			case ZEND_RETURN:
				/* A wrapper's acquire() is held to the same rule. */
				return caller->func->common.function_name
					&& zend_string_equals_literal(caller->func->common.function_name, "acquire")
					&& baton_result_is_discarded(caller);
			case ZEND_CAST:
				return user->extended_value == _IS_BOOL;
			default:
				return false;
		}
	}
	return false;
}
