<?php

namespace BatonTests\Support;

final class Postgres extends SqlServer
{
    protected const DRIVER = 'pdo_pgsql';
    /** SIGQUIT. A kill would leave its children and its shared memory behind. */
    protected const CRASH = 3;
    protected const OWNER = ' OWNER clerk';

    public static function binaries()
    {
        return current(glob('/usr/lib/postgresql/*/bin'));
    }

    public static function isAvailable()
    {
        return parent::isAvailable() && self::binaries();
    }

    /** It refuses to run as root, as does PgBouncer. */
    public static function unprivileged()
    {
        return posix_geteuid() === 0 ? ['setpriv', '--reuid=65534', '--regid=65534', '--clear-groups'] : [];
    }

    private function program($name)
    {
        return [...self::unprivileged(), self::binaries() . "/$name", '-D', "$this->directory/data"];
    }

    protected function install()
    {
        (new Process([...$this->program('initdb'), '--no-sync', '--no-locale', '-U', 'shop'], true))->wait(120);
        return "pgsql:host=$this->directory;port=$this->port;dbname=postgres;user=shop";
    }

    protected function command()
    {
        $access = ['-k', $this->directory, '-h', '127.0.0.1', '-p', $this->port];
        $options = ['-F', '-c', 'dynamic_shared_memory_type=mmap', ...$this->options];
        return [...Process::DEFAULT_ACTIONS, ...$this->program('postgres'), ...$access, ...$options];
    }

    protected function prepare()
    {
        $this->admin()->exec("CREATE ROLE clerk LOGIN PASSWORD 'hunter2'; GRANT ALL ON SCHEMA public TO clerk");
    }

    public function url($database = null, $port = null)
    {
        [$database, $port] = [$database ?? 'postgres', $port ?? $this->port];
        return "pgsql:host=127.0.0.1;port=$port;dbname=$database;user=clerk;password=hunter2";
    }

    public function sessionOf(\PDO $pdo)
    {
        return (int) $pdo->query('SELECT pg_backend_pid()')->fetchColumn();
    }

    public function kill($session)
    {
        $this->admin()->exec("SELECT pg_terminate_backend($session)");
        until(fn () => !posix_kill($session, 0), 'a session to end');
    }

    public function interrupt($session)
    {
        $this->admin()->exec("SELECT pg_cancel_backend($session)");
    }

    public function sessions()
    {
        return $this->column("SELECT pid FROM pg_stat_activity WHERE usename = 'clerk'");
    }

    public function waiting()
    {
        return $this->column("SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");
    }

    public function log()
    {
        return $this->process->log();
    }
}
