/* What Zend offers only as macros and inline functions. sys.rs declares these for Rust. */

#include <pthread.h>

#include "php.h"
#include "zend_closures.h"
#include "zend_exceptions.h"
#include "zend_fibers.h"
#include "zend_interfaces.h"
#include "zend_attributes.h"

/* Runs work(context). Returns false if a fatal error jumped out of it. */
bool baton_protect(void (*work)(void *), void *context)
{
	volatile bool finished = false;
	zend_try {
		work(context);
		finished = true;
	} zend_end_try();
	return finished;
}

bool baton_check_arity(zend_execute_data *call)
{
	const zend_function *function = call->func;
	uint32_t least = function->common.required_num_args;
	uint32_t most = function->common.fn_flags & ZEND_ACC_VARIADIC ? UINT32_MAX : function->common.num_args;
	if (UNEXPECTED(ZEND_CALL_NUM_ARGS(call) < least || ZEND_CALL_NUM_ARGS(call) > most)) {
		zend_wrong_parameters_count_error(least, most);
		return false;
	}
	if (UNEXPECTED(ZEND_CALL_INFO(call) & ZEND_CALL_HAS_EXTRA_NAMED_PARAMS)) {
		zend_unexpected_extra_named_error();
		return false;
	}
	return true;
}

enum { BATON_CALLABLE = 1, BATON_GENERATOR = 2, BATON_WANTS_ARGUMENT = 4 };

static uint32_t describe(const zend_function *function, const zend_function *body)
{
	return BATON_CALLABLE | (function->common.required_num_args ? BATON_WANTS_ARGUMENT : 0)
		| (body && body->common.fn_flags & ZEND_ACC_GENERATOR ? BATON_GENERATOR : 0);
}

static zend_always_inline bool is_closure(const zval *value)
{
	return Z_TYPE_P(value) == IS_OBJECT && Z_OBJCE_P(value) == zend_ce_closure;
}

/* Checks a callable argument. Returns 0, having thrown, or a set of the flags above. */
uint32_t baton_check_callable(zval *callable, uint32_t number)
{
	if (EXPECTED(is_closure(callable))) {
		const zend_function *function = zend_get_closure_method_def(Z_OBJ_P(callable));
		return describe(function, function);
	}
	char *error = NULL;
	zend_fcall_info_cache cache;
	if (!zend_is_callable_ex(callable, NULL, 0, NULL, &cache, &error)) {
		zend_wrong_callback_error(number, error);
		return 0;
	}
	const zend_function *body = cache.function_handler;
	if (body->common.fn_flags & ZEND_ACC_CALL_VIA_TRAMPOLINE) {
		const zend_class_entry *scope = body->common.scope;
		body = !scope ? NULL
			: scope == zend_ce_closure && cache.object ? zend_get_closure_method_def(cache.object)
			: body->common.fn_flags & ZEND_ACC_STATIC ? scope->__callstatic : scope->__call;
	}
	uint32_t flags = describe(cache.function_handler, body);
	zend_release_fcall_info_cache(&cache);
	return flags;
}

/* From 8.3 on, PHP makes this check itself. */
static zend_never_inline bool is_stack_exhausted(void)
{
#if PHP_VERSION_ID < 80300
	/* A Fiber's stack is described by a private structure that begins like this one. */
	typedef struct { void *lowest; size_t size; } stack;
	static __thread stack of_thread;
	pthread_attr_t attributes;
	if (!of_thread.size && pthread_getattr_np(pthread_self(), &attributes) == 0) {
		pthread_attr_getstack(&attributes, &of_thread.lowest, &of_thread.size);
		pthread_attr_destroy(&attributes);
	}
	const stack *own = EG(active_fiber) ? (stack *) EG(active_fiber)->context.stack : &of_thread;
	return (uintptr_t) __builtin_frame_address(0) - (uintptr_t) own->lowest < MIN(128 * 1024, own->size / 4);
#else
	return false;
#endif
}

typedef struct {
	JMP_BUF target;
	JMP_BUF *outer;
	zend_fcall_info info;
	zend_fcall_info_cache cache;
	/* An array may hold its object by reference, and lose it during the call. */
	zval object;
} baton_frame;

static zend_always_inline baton_frame *prepare(baton_frame *frame, zval *callable, zval *argument, zval *result)
{
	frame->info = (zend_fcall_info) { .size = sizeof frame->info, .retval = result, .params = argument, .param_count = argument != NULL };
	ZVAL_COPY_VALUE(&frame->info.function_name, callable);
	ZVAL_UNDEF(&frame->object);
	zend_fcall_info_cache *cache = &frame->cache;
	if (EXPECTED(is_closure(callable))) {
		Z_OBJ_HANDLER_P(callable, get_closure)(Z_OBJ_P(callable), &cache->calling_scope, &cache->function_handler, &cache->object, true);
		cache->called_scope = cache->calling_scope;
		return frame;
	}
	cache->function_handler = NULL;
	zval *object = Z_TYPE_P(callable) == IS_ARRAY ? zend_hash_index_find(Z_ARRVAL_P(callable), 0) : NULL;
	if (object) {
		ZVAL_COPY_DEREF(&frame->object, object);
	}
	return frame;
}

/* zend_try, with its state in `frame`. */
static zend_never_inline bool call_protected(baton_frame *frame)
{
	frame->outer = EG(bailout);
	EG(bailout) = &frame->target;
	if (SETJMP(frame->target) != 0) {
		EG(bailout) = frame->outer;
		return false;
	}
	zend_call_function(&frame->info, &frame->cache);
	zval *result = frame->info.retval;
	if (UNEXPECTED(Z_REFCOUNTED(frame->object))) {
		zval_ptr_dtor(&frame->object);
	}
	if (UNEXPECTED(EG(exception))) {
		zval_ptr_dtor(result);
		ZVAL_UNDEF(result);
	} else if (UNEXPECTED(Z_ISREF_P(result))) {
		zend_unwrap_reference(result);
	}
	EG(bailout) = frame->outer;
	return true;
}

static zend_never_inline bool call_on_stack(zval *callable, zval *argument, zval *result)
{
	baton_frame frame;
	return call_protected(prepare(&frame, callable, argument, result));
}

static zend_never_inline baton_frame *prepare_on_heap(zval *callable, zval *argument, zval *result)
{
	baton_frame *frame = is_stack_exhausted() ? NULL : malloc(sizeof *frame);
	if (!frame) {
		zend_throw_error(NULL, "Calls under locks are nested too deeply. Infinite recursion?");
		ZVAL_UNDEF(result);
	}
	return frame ? prepare(frame, callable, argument, result) : NULL;
}

enum { BATON_RETURNED, BATON_THREW, BATON_BAILED_OUT };

/* `result` is null before, and stays so unless the callable returns. */
uint32_t baton_call(zval *callable, zval *argument, zval *result)
{
	bool finished;
	if (EXPECTED(!EG(vm_stack)->prev)) {
		finished = call_on_stack(callable, argument, result);
	} else {
		/* Deep in a recursion, the frame goes on the heap to spare the C stack. */
		baton_frame *frame = prepare_on_heap(callable, argument, result);
		finished = !frame || call_protected(frame);
		free(frame);
	}
	if (EXPECTED(finished && !Z_ISUNDEF_P(result))) {
		return BATON_RETURNED;
	}
	ZVAL_NULL(result);
	return finished ? BATON_THREW : BATON_BAILED_OUT;
}

void baton_to_closure(zval *callable, zval *closure)
{
	zend_call_method_with_1_params(NULL, zend_ce_closure, NULL, "fromcallable", closure, callable);
}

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

zend_object *baton_exception(void)
{
	return EG(exception);
}

zend_object *baton_swap_exception(zend_object *exception)
{
	zend_object *pending = EG(exception);
	EG(exception) = exception;
	return pending;
}

void baton_release_object(zend_object *object)
{
	OBJ_RELEASE(object);
}

void baton_log(const char *line)
{
	php_log_err(line);
}

/* exit() and the destruction of a Fiber unwind as exceptions, which nothing may replace. */
bool baton_is_exiting(void)
{
	return EG(exception) && (zend_is_unwind_exit(EG(exception)) || zend_is_graceful_exit(EG(exception)));
}

bool baton_is_interrupted(void)
{
#if PHP_VERSION_ID >= 80200
	return zend_atomic_bool_load_ex(&EG(vm_interrupt));
#else
	return EG(vm_interrupt);
#endif
}

/* What the VM does between two opcodes: enforces the time limit, and runs signal handlers. */
void baton_serve_interrupt(void)
{
#if PHP_VERSION_ID >= 80200
	zend_atomic_bool_store_ex(&EG(vm_interrupt), false);
	bool timed_out = zend_atomic_bool_load_ex(&EG(timed_out));
#else
	EG(vm_interrupt) = false;
	bool timed_out = EG(timed_out);
#endif
	if (timed_out) {
		zend_timeout();
#ifdef ZEND_HAS_OOM
	} else if (ZEND_HAS_OOM()) {
		zend_handle_delayed_oom();
#endif
	} else if (zend_interrupt_function) {
		zend_interrupt_function(EG(current_execute_data));
	}
}

/* Each Fiber and each coroutine has a VM stack of its own. */
const void *baton_vm_stack(void)
{
	zend_vm_stack page = EG(vm_stack);
	while (page && page->prev) {
		page = page->prev;
	}
	return page;
}

/* 0 outside a Fiber. Addresses are reused, so Fibers are numbered in a WeakMap, made on first need. */
zend_long baton_fiber_number(zval *numbers, zend_long unused_number)
{
	if (!EG(active_fiber)) {
		return 0;
	}
	if (Z_TYPE_P(numbers) != IS_OBJECT) {
		object_init_ex(numbers, zend_hash_str_find_ptr(CG(class_table), ZEND_STRL("weakmap")));
	}
	zend_object *map = Z_OBJ_P(numbers);
	zval fiber, number;
	ZVAL_OBJ(&fiber, &EG(active_fiber)->std);
	if (map->handlers->has_dimension(map, &fiber, false)) {
		return zval_get_long(map->handlers->read_dimension(map, &fiber, BP_VAR_R, &number));
	}
	ZVAL_LONG(&number, unused_number);
	map->handlers->write_dimension(map, &fiber, &number);
	return unused_number;
}

/* 0 outside a Swoole coroutine. */
zend_long baton_coroutine_number(void)
{
	zend_class_entry *class = zend_hash_str_find_ptr(CG(class_table), ZEND_STRL("swoole\\coroutine"));
	class = class ? class : zend_hash_str_find_ptr(CG(class_table), ZEND_STRL("openswoole\\coroutine"));
	if (!class || class->type != ZEND_INTERNAL_CLASS) {
		return 0;
	}
	zval number;
	zend_call_method_with_0_params(NULL, class, NULL, "getcid", &number);
	return Z_TYPE(number) == IS_LONG ? MAX(Z_LVAL(number), 0) : 0;
}

static bool is_in(const zend_class_entry *class, const char *namespace, size_t length)
{
	return class && ZSTR_LEN(class->name) > length && memcmp(ZSTR_VAL(class->name), namespace, length) == 0;
}

/* The application's file and line: beyond Baton's bridges, and the framework code that calls them. */
zend_string *baton_site(uint32_t *line)
{
	const zend_execute_data *site = NULL;
	for (const zend_execute_data *frame = EG(current_execute_data); frame; frame = frame->prev_execute_data) {
		if (!frame->func || !ZEND_USER_CODE(frame->func->type)) {
			continue;
		}
		const zend_class_entry *class = frame->func->common.scope;
		bool is_framework = site && (is_in(class, ZEND_STRL("Illuminate\\"))
			|| is_in(class, ZEND_STRL("Symfony\\")) || is_in(class, ZEND_STRL("think\\")));
		site = frame;
		if (!is_framework && !is_in(class, ZEND_STRL("Baton\\"))) {
			break;
		}
	}
	*line = site && site->opline ? site->opline->lineno : 0;
	return site ? site->func->op_array.filename : NULL;
}

/* Keeps a constructor's first argument out of traces, also of errors that precede its handler. */
void baton_hide_first_argument(zend_class_entry *class)
{
#if PHP_VERSION_ID >= 80200
	zend_add_parameter_attribute(class->constructor, 0, zend_ce_sensitive_parameter->name, 0);
#else
	(void) class;
#endif
}

void *baton_new_object(size_t size, size_t offset, zend_class_entry *class, const zend_object_handlers *handlers)
{
	char *memory = zend_object_alloc(size, class);
	zend_object *object = (zend_object *) (memory + offset);
	zend_object_std_init(object, class);
	object_properties_init(object, class);
	object->handlers = handlers;
	return memory;
}

/* NULL, having thrown, unless `resource` is an open stream. */
php_stream *baton_stream(zval *resource)
{
	php_stream *stream;
	php_stream_from_zval_no_verify(stream, resource);
	return stream;
}

/* -1 unless the stream is a plain file. This cast leaves its buffers alone. */
int baton_stream_descriptor(php_stream *stream)
{
	int descriptor = -1;
	if (php_stream_is(stream, PHP_STREAM_IS_STDIO)) {
		stream->ops->cast(stream, PHP_STREAM_AS_FD_FOR_SELECT, (void **) &descriptor);
	}
	return descriptor;
}

void baton_flush_if_open(zval *resource)
{
	php_stream *stream = zend_fetch_resource2_ex(resource, NULL, php_file_le_stream(), php_file_le_pstream());
	if (stream && stream->flags & PHP_STREAM_FLAG_WAS_WRITTEN) {
		php_stream_flush(stream);
	}
}

/* Under ZTS the working directory is PHP's own, not the process's. */
bool baton_working_directory(char *buffer, size_t size)
{
	return VCWD_GETCWD(buffer, size) != NULL;
}
