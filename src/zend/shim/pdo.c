/* Finding a PDO's connection, and noticing when the application has used it. */

#include <pthread.h>

#include "php.h"

typedef struct {
	const char *driver, *dsn, *user;
	/* A MYSQLND or a PGconn, or NULL. */
	void *client;
	bool has_other_objects;
} baton_pdo;

#if __has_include("ext/pdo/php_pdo_driver.h")
#include "ext/pdo/php_pdo_driver.h"

static bool is_instance(const zend_object *object, const char *name, size_t length)
{
	const zend_class_entry *class = zend_hash_str_find_ptr(CG(class_table), name, length);
	return class && class->type == ZEND_INTERNAL_CLASS && instanceof_function(object->ce, class);
}

bool baton_is_pdo(const zend_object *object)
{
	return is_instance(object, ZEND_STRL("pdo"));
}

/* Whether there is an object at that address with that handle. It need not be the one that was there. */
bool baton_is_object_at(const zend_object *object, uint32_t handle)
{
	return handle < EG(objects_store).top && EG(objects_store).object_buckets[handle] == object;
}

/* Whether the handle is pdo_mysql's on mysqlnd, as that is by default, or pdo_pgsql's. A second constructor call
 * that fails leaves the name of the first driver beside the methods and the data of the second. */
static bool has_known_data(pdo_dbh_t *handle)
{
	static __thread pdo_dbh_close_func known[2];
	const char *driver = handle->driver->driver_name;
	bool is_mysql = !strcmp(driver, "mysql");
	if ((!is_mysql && strcmp(driver, "pgsql")) || !handle->methods) {
		return false;
	}
	if (handle->methods->closer == known[is_mysql]) {
		return true;
	}
	bool is_known = false;
	zval version;
	if (!is_mysql && handle->methods->get_driver_methods) {
		const zend_function_entry *own = handle->methods->get_driver_methods(handle, PDO_DBH_DRIVER_METHOD_KIND_DBH);
		is_known = own && own->fname && !strncmp(own->fname, "pgsql", strlen("pgsql"));
	} else if (is_mysql && !handle->methods->get_driver_methods && handle->methods->get_attribute
		&& handle->methods->get_attribute(handle, PDO_ATTR_CLIENT_VERSION, &version) == 1) {
		is_known = Z_TYPE(version) == IS_STRING && !strncmp(Z_STRVAL(version), "mysqlnd", strlen("mysqlnd"));
		zval_ptr_dtor(&version);
	}
	known[is_mysql] = is_known ? handle->methods->closer : known[is_mysql];
	return is_known;
}

/* `object` is a PDO. False unless its constructor has succeeded. */
bool baton_pdo_describe(zend_object *object, baton_pdo *found)
{
	pdo_dbh_t *handle = php_pdo_dbh_fetch_inner(object);
	if (OBJ_FLAGS(object) & IS_OBJ_FREE_CALLED || !handle || !handle->driver || !handle->driver_data) {
		return false;
	}
	*found = (baton_pdo) {
		handle->driver->driver_name, handle->data_source ? handle->data_source : "",
		handle->username ? handle->username : "",
		/* The private data of those two drivers begins with that pointer. */
		has_known_data(handle) ? *(void **) handle->driver_data : NULL,
		/* The list of persistent handles has one reference. */
		handle->is_persistent && handle->refcount > 2,
	};
	return true;
}

/* A watched handle or statement points to a copy of its driver's methods, in which those that can end a
 * transaction or a result also call `after_use`. There is one copy for each of the two drivers. */
typedef struct { struct pdo_dbh_methods copy; const struct pdo_dbh_methods *own; } handle_methods;
typedef struct { struct pdo_stmt_methods copy; const struct pdo_stmt_methods *own; } statement_methods;

/* Not for each thread, since another thread may close a persistent handle. */
static handle_methods handle_copies[2];
static statement_methods statement_copies[2];
static void (*after_use)(void);
static pthread_mutex_t copying = PTHREAD_MUTEX_INITIALIZER;

#define REPORTING(type, name, methods_type, object, parameters, arguments) \
	static type reporting_##name parameters \
	{ \
		type result = ((const methods_type *) object->methods)->own->name arguments; \
		after_use(); \
		return result; \
	}

REPORTING(zend_long, doer, handle_methods, handle, (pdo_dbh_t *handle, const zend_string *sql), (handle, sql))
REPORTING(bool, commit, handle_methods, handle, (pdo_dbh_t *handle), (handle))
REPORTING(bool, rollback, handle_methods, handle, (pdo_dbh_t *handle), (handle))
REPORTING(int, dtor, statement_methods, it, (pdo_stmt_t *it), (it))
REPORTING(int, executer, statement_methods, it, (pdo_stmt_t *it), (it))
REPORTING(int, next_rowset, statement_methods, it, (pdo_stmt_t *it), (it))
REPORTING(int, cursor_closer, statement_methods, it, (pdo_stmt_t *it), (it))
REPORTING(int, fetcher, statement_methods, it, (pdo_stmt_t *it, enum pdo_fetch_orientation way, zend_long by), (it, way, by))

#define REPORT(methods, name) if ((methods)->copy.name) (methods)->copy.name = reporting_##name

static size_t copy_for(const pdo_dbh_t *handle)
{
	return !strcmp(handle->driver->driver_name, "mysql");
}

static void watch_statement(pdo_stmt_t *statement)
{
	statement_methods *methods = &statement_copies[copy_for(statement->dbh)];
	pthread_mutex_lock(&copying);
	if (statement->methods && !methods->own) {
		*methods = (statement_methods) { *statement->methods, statement->methods };
		REPORT(methods, dtor);
		REPORT(methods, executer);
		REPORT(methods, next_rowset);
		REPORT(methods, cursor_closer);
		REPORT(methods, fetcher);
	}
	pthread_mutex_unlock(&copying);
	if (statement->methods && statement->methods == methods->own) {
		statement->methods = &methods->copy;
	}
}

static bool watching_preparer(pdo_dbh_t *handle, zend_string *sql, pdo_stmt_t *statement, zval *options)
{
	bool is_prepared = ((const handle_methods *) handle->methods)->own->preparer(handle, sql, statement, options);
	watch_statement(statement);
	return is_prepared;
}

/* `object` is a connected PDO of one of the two drivers. */
void baton_pdo_watch(zend_object *object, void (*callback)(void))
{
	pdo_dbh_t *handle = php_pdo_dbh_fetch_inner(object);
	handle_methods *methods = &handle_copies[copy_for(handle)];
	pthread_mutex_lock(&copying);
	if (!methods->own) {
		after_use = callback;
		*methods = (handle_methods) { *handle->methods, handle->methods };
		methods->copy.preparer = watching_preparer;
		REPORT(methods, doer);
		REPORT(methods, commit);
		REPORT(methods, rollback);
	}
	pthread_mutex_unlock(&copying);
	/* Its statements are all watched already if it is. */
	if (handle->methods != methods->own) {
		return;
	}
	handle->methods = &methods->copy;
	for (uint32_t number = 1; number < EG(objects_store).top; number++) {
		zend_object *other = EG(objects_store).object_buckets[number];
		bool is_live = IS_OBJ_VALID(other) && !(OBJ_FLAGS(other) & IS_OBJ_FREE_CALLED);
		if (is_live && is_instance(other, ZEND_STRL("pdostatement")) && php_pdo_stmt_fetch_object(other)->dbh == handle) {
			watch_statement(php_pdo_stmt_fetch_object(other));
		}
	}
}

#else

bool baton_is_object_at(const zend_object *object, uint32_t handle) { (void) object, (void) handle; return false; }
bool baton_is_pdo(const zend_object *object) { (void) object; return false; }
bool baton_pdo_describe(zend_object *object, baton_pdo *found) { (void) object, (void) found; return false; }
void baton_pdo_watch(zend_object *object, void (*callback)(void)) { (void) object, (void) callback; }

#endif
