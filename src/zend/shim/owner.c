/* Which Fiber or coroutine is running. */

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
