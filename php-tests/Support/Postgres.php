<?php

namespace BatonTests\Support;

/** A PostgreSQL on a socket of its own. */
final class Postgres
{
    public readonly string $dsn;
    public readonly string $directory;
    private Process $process;

    public static function binaries()
    {
        return current(glob('/usr/lib/postgresql/*/bin'));
    }

    public static function shared()
    {
        static $shared;
        return $shared ??= new self();
    }

    private function __construct()
    {
        [$this->directory, $bin] = [scratch(), self::binaries()];
        // It refuses to run as root.
        $user = posix_geteuid() === 0 ? ['setpriv', '--reuid=65534', '--regid=65534', '--clear-groups'] : [];
        $data = ['-D', "$this->directory/data"];
        (new Process([...$user, "$bin/initdb", ...$data, '--no-sync', '--no-locale', '-U', 'shop'], true))->wait(120);
        $options = ['-k', $this->directory, '-h', '', '-F', '-c', 'dynamic_shared_memory_type=mmap'];
        $this->process = new Process([...$user, "$bin/postgres", ...$data, ...$options], true);
        $this->dsn = "pgsql:host=$this->directory;dbname=postgres;user=shop";
        until(fn () => !thrown(fn () => new \PDO($this->dsn)), 'PostgreSQL');
    }

    /** A kill would leave its children and its shared memory behind. */
    public function __destruct()
    {
        getmypid() === $this->process->parent && $this->process->signal(Process::TERM)->wait();
    }
}
