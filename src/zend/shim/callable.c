/* Calling PHP code, so that a fatal error in it comes back as a result. */

#include <pthread.h>

#include "php.h"
#include "zend_closures.h"
#include "zend_exceptions.h"
#include "zend_fibers.h"
#include "zend_interfaces.h"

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
	return (uintptr_t) __builtin_frame_address(0) - (uintptr_t) own->lowest < MIN(128 * 1024, own->size / 2);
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
		zend_throw_error(NULL, "Callbacks are nested too deeply. Infinite recursion?");
		ZVAL_UNDEF(result);
	}
	return frame ? prepare(frame, callable, argument, result) : NULL;
}

enum { BATON_RETURNED, BATON_THREW, BATON_BAILED_OUT };

/* `result` is null before, and stays so unless the callable returns. */
uint32_t baton_call(zval *callable, zval *argument, zval *result)
{
	bool finished;
	/* A small C stack, as a Fiber or a thread may have, ends before the first page of the VM's. */
	bool is_shallow = (char *) EG(vm_stack_top) - (char *) EG(vm_stack) < 2048;
	if (EXPECTED(!EG(vm_stack)->prev && (is_shallow || !is_stack_exhausted()))) {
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
