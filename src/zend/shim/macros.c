/* What Zend offers only as macros and inline functions. */

#include "php.h"
#include "zend_attributes.h"
#include "zend_exceptions.h"

/* Whether that parameter of the running function is declared to take null. They count from 1. */
bool baton_allows_null(const zend_execute_data *call, uint32_t number)
{
	const zend_function *function = call->func;
	return number - 1 < function->common.num_args && ZEND_TYPE_ALLOW_NULL(function->common.arg_info[number - 1].type);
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

/* The script and its shutdown functions have ended, and PHP itself is disposing of what they left. */
bool baton_is_cleaning_up(void)
{
	if (!(EG(flags) & EG_FLAGS_IN_SHUTDOWN) || EG(current_execute_data)) {
		return false;
	}
	/* While a shutdown function frees its variables, only the stack still shows its frame. A fatal
	 * error leaves frames there for good, and makes PHP change how it frees the globals when it gets to them. */
	return !EG(active) || EG(vm_stack_top) == ZEND_VM_STACK_ELEMENTS(EG(vm_stack))
		|| EG(symbol_table).pDestructor != ZVAL_PTR_DTOR;
}

/* False once PHP calls no more functions in this request. */
bool baton_can_call(void)
{
	return EG(active);
}

bool baton_is_request_ending(void)
{
	return EG(flags) & EG_FLAGS_IN_SHUTDOWN || (EG(exception) && zend_is_unwind_exit(EG(exception)));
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

static int last_call_type;

void baton_register_last_call(rsrc_dtor_func_t last_call, int module)
{
	last_call_type = zend_register_list_destructors_ex(last_call, NULL, "baton", module);
}

/* PHP closes resources after every module has shut down, and before it frees the objects. False if it has begun. */
bool baton_request_last_call(void)
{
	return !(EG(flags) & EG_FLAGS_IN_RESOURCE_SHUTDOWN) && zend_register_resource(&last_call_type, last_call_type);
}

/* The get_gc of an object that has these values besides its properties. */
HashTable *baton_get_gc(zend_object *object, const zval *values, size_t count, zval **table, int *length)
{
	if (!count) {
		return zend_std_get_gc(object, table, length);
	}
	*table = (zval *) values;
	*length = count;
	return zend_std_get_properties(object);
}

/* Under ZTS the working directory is PHP's own, not the process's. */
bool baton_working_directory(char *buffer, size_t size)
{
	return VCWD_GETCWD(buffer, size) != NULL;
}
