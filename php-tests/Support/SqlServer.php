<?php

namespace BatonTests\Support;

/** A database server on a socket and a loopback port of its own. */
abstract class SqlServer
{
    /** For the administrator, through the socket. */
    public readonly string $dsn;
    public readonly string $directory;
    public readonly int $port;
    protected ?Process $process = null;

    /** @return static */
    public static function shared()
    {
        static $shared = [];
        return $shared[static::class] ??= new static();
    }

    public static function isAvailable()
    {
        return extension_loaded(static::DRIVER);
    }

    public function __construct(protected array $options = [])
    {
        [$this->directory, $this->port] = [scratch(), freePort()];
        $this->dsn = $this->install();
        $this->start();
        $this->prepare();
    }

    /** Makes the data directory, and returns the administrator's DSN. */
    abstract protected function install();

    abstract protected function command();

    abstract protected function prepare();

    /** For a user without privileges, through TCP. */
    abstract public function url($database = null, $port = null);

    abstract public function sessionOf(\PDO $pdo);

    /** Returns once the session has ended. */
    abstract public function kill($session);

    /** Ends its current statement. */
    abstract public function interrupt($session);

    /** The sessions of the user without privileges. */
    abstract public function sessions();

    /** Those of them that are waiting for a lock. */
    abstract public function waiting();

    public function start()
    {
        $this->process = new Process($this->command(), true);
        $isUp = fn () => $this->process->isRunning() || throw new \RuntimeException($this->process->log());
        until(fn () => $isUp() && !thrown(fn () => @$this->admin()), static::class, 120);
    }

    public function signal($signal)
    {
        $this->process->signal($signal);
    }

    /** Without a clean shutdown. */
    public function crash()
    {
        $this->process->signal(static::CRASH)->wait();
    }

    public function admin()
    {
        return new \PDO($this->dsn);
    }

    public function column($sql)
    {
        return $this->admin()->query($sql)->fetchAll(\PDO::FETCH_COLUMN);
    }

    /** The URL of a new, empty database. */
    public function newDatabase()
    {
        $this->admin()->exec('CREATE DATABASE ' . ($name = 'test_' . bin2hex(random_bytes(5))) . static::OWNER);
        return $this->url($name);
    }

    public function __destruct()
    {
        getmypid() === $this->process?->parent && $this->crash();
    }
}
