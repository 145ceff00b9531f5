<?php

namespace BatonTests\Support;

use Baton\DatabaseMutex;
use Baton\FlockMutex;
use Baton\Locks;
use Baton\Mutex;
use Baton\RedisMutex;

/** Makes the locks of one test, with names that no other test uses. Can be passed to a child. */
final class Place
{
    public readonly string $directory;
    public readonly string $scope;

    /** @param 'mutex'|'flock'|'directory'|'redis'|'database' $kind */
    public function __construct(public readonly string $kind, public $url = '', public array $options = [])
    {
        $this->directory = scratch();
        $this->scope = basename($this->directory) . '-';
    }

    public function lock($name = 'a', ...$options)
    {
        $options += $this->options;
        return match ($this->kind) {
            'mutex' => new Mutex($this->scope . $name, ...$options),
            'flock' => new FlockMutex($this->file("$name.lock"), ...$options),
            'directory' => (new Locks(['driver' => 'flock', 'directory' => $this->directory]))
                ->lock($name, ...$options),
            'redis' => new RedisMutex($this->url, $this->scope . $name, ...$options),
            'database' => new DatabaseMutex($this->connection(), $this->scope . $name, ...$options),
        };
    }

    /** This process's persistent connection. */
    public function pdo()
    {
        static $connections = [];
        $options = [\PDO::ATTR_PERSISTENT => 'of ' . getmypid()];
        return $connections[getmypid()][$this->url] ??= new \PDO($this->url, options: $options);
    }

    /** One Closure for all its locks, so that all() need not connect to order them. */
    private function connection()
    {
        static $closures = [];
        return $closures[$this->url] ??= (clone $this)->pdo(...);
    }

    /** Serves strictly in order of arrival, as the released RedisMutex always does. */
    public function fair($name = 'a', ...$options)
    {
        $parameters = (new \ReflectionMethod($this->lock(), '__construct'))->getParameters();
        $fair = in_array('fair', array_column($parameters, 'name'), true) ? ['fair' => true] : [];
        return $this->lock($name, ...$options, ...$fair);
    }

    /** Is free within a second of its holder's death. */
    public function mortal($name = 'a', ...$options)
    {
        return $this->lock($name, ...$options, ...($this->kind === 'redis' ? ['ttl' => 1.0] : []));
    }

    public function key($name = 'a')
    {
        return ($this->options['prefix'] ?? 'baton:') . $this->scope . $name;
    }

    public function file($name)
    {
        return "$this->directory/$name";
    }

    /** The same names through another URL. */
    public function via($url)
    {
        $place = clone $this;
        $place->url = $url;
        return $place;
    }
}
