/* A statement on a connection of mysqlnd's, which is all macros and method tables. */

#include "php.h"

enum { BATON_CLOSED, BATON_IDLE, BATON_IN_TRANSACTION, BATON_UNREAD, BATON_UNUSABLE };

typedef struct {
	uint32_t state;
	int socket;
	uint64_t session;
} baton_mysql_status;

typedef struct {
	void *context;
	void (*await_reply)(void *context);
	void (*add_cell)(void *context, unsigned column, const char *text);
	void (*fail)(void *context, unsigned number, const char *message);
} baton_mysql_reader;

#if __has_include("ext/mysqlnd/mysqlnd.h")
#include "ext/mysqlnd/mysqlnd.h"

baton_mysql_status baton_mysql_describe(MYSQLND *client)
{
	MYSQLND_CONN_DATA *connection = client->data;
	baton_mysql_status status = { BATON_CLOSED, -1, connection->thread_id };
	enum mysqlnd_connection_state state = connection->state.state;
	php_stream *stream = connection->vio->data->m.get_stream(connection->vio);
	if (state == CONN_ALLOCED || state == CONN_QUIT_SENT || !stream) {
		return status;
	}
	/* Swoole's streams run other coroutines in the middle of a read. */
	if (strstr(stream->ops->label, "coroutine")) {
		status.state = BATON_UNUSABLE;
	} else if (stream->ops->cast && stream->ops->cast(stream, PHP_STREAM_AS_FD_FOR_SELECT, (void **) &status.socket) == SUCCESS) {
		bool is_in_transaction = connection->upsert_status->server_status & SERVER_STATUS_IN_TRANS;
		status.state = state != CONN_READY ? BATON_UNREAD : is_in_transaction ? BATON_IN_TRANSACTION : BATON_IDLE;
	}
	return status;
}

static bool query(MYSQLND *client, const char *sql, size_t length, const baton_mysql_reader *reader)
{
	if (mysqlnd_async_query(client, sql, length) != PASS) {
		return false;
	}
	reader->await_reply(reader->context);
	if (mysqlnd_reap_async_query(client) != PASS) {
		return false;
	}
	if (client->data->state.state == CONN_READY) {
		return true;
	}
	MYSQLND_RES *result = mysqlnd_store_result(client);
	if (!result) {
		return false;
	}
	zval *row;
	for (bool has_row; mysqlnd_fetch_row_zval(result, &row, &has_row) == PASS && has_row;) {
		for (unsigned column = 0; column < mysqlnd_num_fields(result); column++) {
			zend_string *text = zval_get_string(&row[column]);
			reader->add_cell(reader->context, column, ZSTR_VAL(text));
			zend_string_release(text);
			zval_ptr_dtor_nogc(&row[column]);
		}
	}
	mysqlnd_free_result(result, false);
	return true;
}

/* No PHP code may run here, and a release must work at the memory limit. So mysqlnd's warnings go nowhere,
 * and there is room to allocate. What lastInsertId() and inTransaction() read stays as it was: after a
 * deadlock the application still calls rollBack(), which throws once PDO knows that the transaction is over. */
void baton_mysql_query(MYSQLND *client, const char *sql, size_t length, const baton_mysql_reader *reader)
{
	const size_t room = 4 << 20, limit = PG(memory_limit);
	const bool is_tight = zend_memory_usage(true) + room > limit;
	const int reporting = EG(error_reporting), handled = EG(user_error_handler_error_reporting);
	MYSQLND_CONN_DATA *connection = client->data;
	const uint64_t inserted = connection->upsert_status->last_insert_id;
	const unsigned in_transaction = connection->upsert_status->server_status & SERVER_STATUS_IN_TRANS;
	EG(error_reporting) = EG(user_error_handler_error_reporting) = 0;
	if (is_tight) {
		zend_set_memory_limit(zend_memory_usage(true) + room);
	}
	zend_try {
		if (!query(client, sql, length, reader)) {
			reader->fail(reader->context, connection->error_info->error_no, connection->error_info->error);
		}
	} zend_catch {
		connection->state.state = CONN_QUIT_SENT;
		reader->fail(reader->context, 0, "out of memory");
	} zend_end_try();
	if (is_tight) {
		zend_set_memory_limit(limit);
	}
	connection->upsert_status->last_insert_id = inserted;
	connection->upsert_status->server_status |= in_transaction;
	EG(error_reporting) = reporting;
	EG(user_error_handler_error_reporting) = handled;
}

#else

baton_mysql_status baton_mysql_describe(void *client) { (void) client; return (baton_mysql_status) { BATON_UNUSABLE, -1, 0 }; }
void baton_mysql_query(void *client, const char *sql, size_t length, const void *reader) { (void) client, (void) sql, (void) length, (void) reader; }

#endif
