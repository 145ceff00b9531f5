/* Standing in for the default action of the signals that ask a process to end. */

#include <signal.h>

#include "php.h"

static void (*stand_in)(int);
static zif_handler pcntl_signal;
static zend_result (*earlier_post_startup)(void);

static void replace_default_actions(void)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGQUIT, SIGTERM };
	for (size_t at = 0; at < sizeof(signals) / sizeof(*signals); at++) {
#ifdef ZEND_SIGNALS
		/* The kernel calls Zend, and Zend what is in this table. zend_sigaction() would also unblock the
		 * signal, and take it from any library that has given the kernel a handler of its own. */
		zend_signal_entry_t *entry = &SIGG(handlers)[signals[at] - 1];
		if (entry->handler == SIG_DFL) {
			entry->flags &= ~SA_SIGINFO;
			entry->handler = stand_in;
		}
#else
		struct sigaction action;
		if (sigaction(signals[at], NULL, &action) == 0 && action.sa_handler == SIG_DFL) {
			action.sa_handler = stand_in;
			action.sa_flags = SA_RESTART | SA_ONSTACK;
			sigfillset(&action.sa_mask);
			sigaction(signals[at], &action, NULL);
		}
#endif
	}
}

/* Until the end of the request. `handler` runs with all other signals blocked. */
void baton_replace_default_actions(void (*handler)(int))
{
	stand_in = handler;
	replace_default_actions();
}

/* A program's handler often puts the default back, and then sends the signal again. */
static ZEND_NAMED_FUNCTION(after_pcntl_signal)
{
	pcntl_signal(INTERNAL_FUNCTION_PARAM_PASSTHRU);
	if (stand_in) {
		replace_default_actions();
	}
}

static zend_result wrap_pcntl_signal(void)
{
	zend_function *function = zend_hash_str_find_ptr(CG(function_table), ZEND_STRL("pcntl_signal"));
	if (function) {
		pcntl_signal = function->internal_function.handler;
		function->internal_function.handler = after_pcntl_signal;
	}
	return earlier_post_startup ? earlier_post_startup() : SUCCESS;
}

/* Once all modules have started, and before any fork: the JIT's code names the function's handler, and is shared. */
void baton_watch_pcntl_signal(void)
{
	earlier_post_startup = zend_post_startup_cb;
	zend_post_startup_cb = wrap_pcntl_signal;
}
