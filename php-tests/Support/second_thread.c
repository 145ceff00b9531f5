/* An extension for thread-safe PHP whose one function starts a request on another thread. */

#include <pthread.h>

#include "php.h"
#include "php_main.h"

static void *start_request(void *nothing)
{
	ts_resource(0);
	php_request_startup();
	return nothing;
}

static PHP_FUNCTION(start_second_thread)
{
	pthread_t thread;
	pthread_create(&thread, NULL, start_request, NULL);
	pthread_join(thread, NULL);
}

ZEND_BEGIN_ARG_INFO(no_arguments, 0)
ZEND_END_ARG_INFO()

static const zend_function_entry functions[] = { PHP_FE(start_second_thread, no_arguments) PHP_FE_END };

zend_module_entry second_thread_module_entry = {
	STANDARD_MODULE_HEADER, "second_thread", functions, NULL, NULL, NULL, NULL, NULL, "1", STANDARD_MODULE_PROPERTIES
};
ZEND_GET_MODULE(second_thread)
