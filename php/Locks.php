<?php

declare(strict_types=1);

namespace Baton;

use Baton\Support\Config;
use Baton\Support\Driver;
use Baton\Support\Rule;
use Baton\Support\Secret;
use Baton\Support\TransactionalLock;
use Baton\Support\Transactions;
use Baton\Testing\FakeLocks;

/** Makes an application's locks, with the driver, defaults and rules of one config array. */
class Locks
{
    private readonly Config $config;

    /**
     * @param array<array-key, mixed> $config See docs/frameworks.md.
     * @param Transactions|null $transactions A framework's database, for the bridges.
     */
    public function __construct(
        #[\SensitiveParameter] array $config = [],
        private readonly ?Transactions $transactions = null,
    ) {
        // Replaced in the argument itself, which PHP 8.1 would show in a trace.
        $config['url'] = Secret::of($config['url'] ?? null);
        $this->config = new Config($config);
    }

    /**
     * The lock of that name: a Mutex, FlockMutex or RedisMutex, as the driver has it.
     *
     * @param float|null $timeout Seconds to wait; null is the configured default, as for $maxWaiters.
     */
    public function lock(string $name, ?float $timeout = null, int $permits = 1, ?int $maxWaiters = null): Lock
    {
        return $this->bind((new Driver($this->config))->lock($name, $timeout, $permits, $maxWaiters));
    }

    /** The lock on that name and on every name beneath it. */
    public function wide(string $name, ?float $timeout = null): Lock
    {
        return $this->bind((new Driver($this->config))->wide($name, $timeout));
    }

    /** Every one of the locks, or none. Unlike Baton\all(), it also takes those of a bridge or a fake. */
    public function all(Lock ...$locks): Lock
    {
        return $this->bind(all(...array_map(TransactionalLock::unwrap(...), $locks)));
    }

    /** All the locks of a declared rule, as in `rule('checkout', goods: [1, 2], user: 7)`. */
    public function rule(string $ruleName, mixed ...$values): Lock
    {
        $rule = $this->findRule($ruleName) ?? throw new \InvalidArgumentException(sprintf(
            'There is no lock rule %s. The "rules" setting has: %s.',
            Support\Text::quote($ruleName),
            Support\Text::quoteAll(array_keys($this->config->rules)),
        ));
        return $rule->lock($this, $values);
    }

    /** @internal For the middleware. */
    public function findRule(string $name): ?Rule
    {
        return $this->config->rules[$name] ?? null;
    }

    /**
     * Takes the lock, runs $code in a database transaction, and releases after the commit.
     * A lock that was lost on the way rolls the transaction back.
     *
     * @template T
     * @param callable(): T $code
     * @param string|null $connection The database connection; null is the default one.
     * @return T
     * @throws LockException
     */
    public function transaction(Lock|string $lock, callable $code, ?string $connection = null): mixed
    {
        $database = $this->transactions ?? throw new \LogicException(
            'transaction() needs the Laravel or ThinkPHP bridge. Elsewhere, begin and commit inside synchronized().',
        );
        if ((new \ReflectionFunction($code(...)))->isGenerator()) {
            throw new \ValueError('The body of a generator would run after the commit and the release.');
        }
        $lock = is_string($lock) ? $this->lock($lock) : $this->all($lock);
        return $lock->synchronized(static fn (Guard $guard): mixed => $database->run(
            static function () use ($code, $guard): mixed {
                $result = $code();
                $guard->assertHeld();
                return $result;
            },
            $connection,
        ));
    }

    /**
     * The locks that are held or waited for now.
     *
     * @return list<Status>
     */
    public function statuses(): array
    {
        return (new Driver($this->config))->statuses();
    }

    /** A stand-in for tests, with the same rules and database. */
    public function fake(): FakeLocks
    {
        return new FakeLocks(['rules' => $this->config->rules], $this->transactions);
    }

    private function bind(Lock $lock): Lock
    {
        return $this->transactions !== null && $this->config->holdInTransactions
            ? new TransactionalLock($lock, $this->transactions)
            : $lock;
    }
}
