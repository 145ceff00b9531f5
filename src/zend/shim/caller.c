/* Who is calling: which Fiber or coroutine, and from which line. */

#include "php.h"
#include "zend_fibers.h"
#include "zend_interfaces.h"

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

typedef struct {
	const char *start;
	size_t length;
} text;

#define STARTS_WITH(it, literal) ((it).length >= strlen(literal) && memcmp((it).start, literal, strlen(literal)) == 0)

/* A name that begins with the namespace in which a method or a closure is written. */
static zend_always_inline text written_in(const zend_function *function)
{
	/* A file that a method includes has that method's class as its scope, and so have its closures. */
	if (!function->common.scope || !function->common.function_name) {
		return (text) { "", 0 };
	}
	bool is_closure = (function->common.fn_flags & (ZEND_ACC_CLOSURE | ZEND_ACC_FAKE_CLOSURE)) == ZEND_ACC_CLOSURE;
	const zend_string *whole = is_closure ? function->common.function_name : function->common.scope->name;
	text name = { ZSTR_VAL(whole), ZSTR_LEN(whole) };
	/* A closure is Name\Space\{closure} or, from PHP 8.4 on, {closure:{closure:Name\Space\Class::method():1}:2} */
	while (PHP_VERSION_ID >= 80400 && STARTS_WITH(name, "{closure:")) {
		name = (text) { name.start + strlen("{closure:"), name.length - strlen("{closure:") };
	}
	return name;
}

/* The application's file and line: beyond Baton's bridges, and the framework code that calls them. */
zend_string *baton_site(uint32_t *line)
{
	const zend_execute_data *site = NULL;
	for (const zend_execute_data *frame = EG(current_execute_data); frame; frame = frame->prev_execute_data) {
		if (!frame->func || !ZEND_USER_CODE(frame->func->type)) {
			continue;
		}
		text name = written_in(frame->func);
		bool is_framework = site
			&& (STARTS_WITH(name, "Illuminate\\") || STARTS_WITH(name, "Symfony\\") || STARTS_WITH(name, "think\\"));
		site = frame;
		if (!is_framework && !STARTS_WITH(name, "Baton\\")) {
			break;
		}
	}
	*line = site && site->opline ? site->opline->lineno : 0;
	return site ? site->func->op_array.filename : NULL;
}
