<?php

declare(strict_types=1);

namespace Baton;

use Baton\Support\Config;
use Baton\Support\Decorator;
use Baton\Support\Driver;
use Baton\Support\Rule;
use Baton\Support\Secret;
use Baton\Support\Spec;
use Baton\Support\Text;
use Baton\Support\TransactionalLock;
use Baton\Support\Transactions;
use Baton\Testing\FakeLocks;

/**
 * Makes an application's locks, with the driver, defaults and rules of one config array.
 *
 * @phpstan-import-type Shape from Spec
 */
class Locks
{
    protected readonly Config $config;
    private ?Driver $driver = null;

    /**
     * @param array<array-key, mixed> $config See docs/frameworks.md.
     * @param Transactions|null $transactions A framework's database, for the bridges.
     */
    public function __construct(
        #[\SensitiveParameter] array $config = [],
        protected readonly ?Transactions $transactions = null,
    ) {
        // Replaced in the argument itself, which PHP 8.1 would show in a trace.
        $config['url'] = Secret::of($config['url'] ?? null);
        $config['connection'] = Secret::of($config['connection'] ?? null);
        $this->config = new Config($config);
    }

    /**
     * The lock of that name: one of the driver's class, which a bridge wraps.
     *
     * @param float|null $timeout Seconds to wait; null is the configured default, as for $maxWaiters.
     * @param bool $guardsRows False lets it be taken in a database transaction that has already read.
     * @param float|null $maxHold On Redis, in place of the setting `max_hold`. INF is no limit.
     * @return Mutex|FlockMutex|RedisMutex|DatabaseMutex|Decorator
     */
    public function lock(
        string $name,
        ?float $timeout = null,
        int $permits = 1,
        ?int $maxWaiters = null,
        bool $guardsRows = true,
        ?float $maxHold = null,
    ): Lock {
        /** @var Mutex|FlockMutex|RedisMutex|DatabaseMutex $lock A PlainLock has the methods of a FlockMutex. */
        $lock = ($this->driver ??= new Driver($this->config))->lock($name, $timeout, $permits, $maxWaiters, $maxHold);
        if ($this->transactions === null) {
            return $lock;
        }
        $specs = [Spec::of($name, $timeout, $permits, $maxWaiters, $guardsRows, $maxHold)];
        return new TransactionalLock($lock, $specs, $this->transactions, $this->config->holdInTransactions);
    }

    /**
     * The lock on that name and on every name beneath it.
     *
     * @return Mutex|FlockMutex|RedisMutex|DatabaseMutex|Decorator
     */
    public function wide(string $name, ?float $timeout = null, bool $guardsRows = true): Lock
    {
        return $this->lock($name, $timeout, guardsRows: $guardsRows)->wide();
    }

    /** Every one of the locks, or none. Unlike Baton\all(), it also takes those of a bridge or a fake. */
    public function all(Lock ...$locks): Lock
    {
        $all = all(...array_map(TransactionalLock::unwrap(...), array_values($locks)));
        return $this->transactions === null
            ? $all
            : new TransactionalLock($all, Spec::join($locks), $this->transactions, $this->config->holdInTransactions);
    }

    /**
     * All the locks of a declared rule, as in `rule('checkout', goods: [1, 2], user: 7)`.
     * It also takes `timeout`, `maxWaiters`, `guardsRows` and `maxHold`, as lock() does.
     */
    public function rule(string $ruleName, mixed ...$values): Lock
    {
        return ($this->config->rules[$ruleName] ?? throw $this->noRule($ruleName))->lock($this, $values);
    }

    /**
     * Takes the lock, runs $code in a database transaction, and releases after the commit.
     * A lock that was lost on the way rolls the transaction back.
     *
     * @template T
     * @param (callable(): T)|(callable(Guard): T) $code If its first parameter is required, it receives the Guard.
     * @param string|int|null $connection The database connection. Null is the one that `connection` names for the
     *     database driver, or else the default one. An integer is $attempts.
     * @param float|null $timeout Seconds to wait for the lock; null is its own.
     * @param int $attempts How often to run the transaction if the database reports a deadlock. The lock stays held.
     * @return T
     * @throws LockException
     */
    public function transaction(
        Lock|string $lock,
        callable $code,
        string|int|null $connection = null,
        ?float $timeout = null,
        int $attempts = 1,
    ): mixed {
        $database = $this->transactions ?? throw new \LogicException(
            'transaction() needs the Laravel or ThinkPHP bridge. Elsewhere, begin and commit inside synchronized().',
        );
        [$name, $times] = is_int($connection) ? [null, $connection] : [$connection, $attempts];
        $name ??= $database->chosen;
        if ($times < 1 || (is_int($connection) && $attempts !== 1)) {
            throw new \ValueError('transaction() takes one number of attempts, which must be 1 or more.');
        }
        $function = new \ReflectionFunction($code(...));
        if ($function->isGenerator()) {
            throw new \ValueError('The body of a generator would run after the commit and the release.');
        }
        $isRetry = false;
        $attempt = static function (Guard $guard) use ($function, &$isRetry): mixed {
            if ($isRetry) {
                $guard->assertHeld();
            }
            $isRetry = true;
            /** @var T $result */
            $result = $function->invokeArgs($function->getNumberOfRequiredParameters() > 0 ? [$guard] : []);
            $guard->assertHeld();
            return $result;
        };
        $lock = is_string($lock) ? $this->named($lock) : $this->all($lock);
        return $lock->synchronized(
            static fn (Guard $guard): mixed => $database->run(static fn (): mixed => $attempt($guard), $name, $times),
            $timeout,
        );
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
        $config = ['rules' => $this->config->rules, 'hold_in_transactions' => $this->config->holdInTransactions];
        return new FakeLocks($config, $this->transactions);
    }

    /** @internal For the console commands. */
    public function config(): Config
    {
        return $this->config;
    }

    /** @internal For a store that gives out leases. */
    public function lease(string $name, ?float $ttl, string $owner, bool $isShared): Lease
    {
        $lock = (new Driver($this->config))->lock($name, null, 1, null);
        return $lock instanceof RedisMutex
            ? ($isShared ? $lock->shared() : $lock)->lease($ttl, $owner)
            : throw new \LogicException("The {$this->config->driver} driver has no leases. Use the redis driver.");
    }

    /** @internal The lock for a plain name, where somebody may have meant a rule. */
    public function named(string $name): Lock
    {
        if (($this->config->rules[$name] ?? null)?->isOnly($name) === false) {
            throw new \InvalidArgumentException(sprintf(
                '%1$s is a rule. Pass Baton::rule(%1$s, ...) or, for one lock of that name, Baton::lock(%1$s).',
                Text::quote($name),
            ));
        }
        return $this->lock($name);
    }

    /** @internal For the middleware: a declared rule, or a name that cannot be a slip for one. */
    public function ruleOrPattern(string $text): Rule
    {
        $rules = $this->config->rules;
        if (isset($rules[$text])) {
            return $rules[$text];
        }
        $marks = str_contains(Text::quoteAll(array_keys($rules)), ':') ? '{' : '{:';
        $head = explode(':', $text)[0];
        $isLikeRule = strpbrk($text, $marks) === false || ($rules[$head] ?? null)?->has($text) === false;
        // Parameters run together, or the router's own placeholders.
        if ($isLikeRule || preg_match('/[\s,<>]|::/', $text) === 1) {
            $advice = ' If it is meant as the name of one lock, declare the rule %1$s => [%1$s].';
            throw $this->noRule($text, sprintf($advice, Text::quote($text)));
        }
        return Rule::of($text, $text);
    }

    /**
     * @internal The lock that has these Specs.
     * @param list<Shape> $specs
     */
    public function restore(array $specs): Lock
    {
        $locks = [];
        foreach ($specs as $it) {
            ['name' => $name, 'timeout' => $timeout, 'permits' => $permits] = $it;
            $lock = $this->lock($name, $timeout, $permits, $it['maxWaiters'], $it['guardsRows'], $it['maxHold']);
            $lock = $it['wide'] ? $lock->wide() : $lock;
            $locks[] = $it['shared'] ? $lock->shared() : $lock;
        }
        return $this->all(...$locks);
    }

    private function noRule(string $name, string $advice = ''): \InvalidArgumentException
    {
        return new \InvalidArgumentException(sprintf(
            'There is no lock rule %s. The "rules" setting has: %s.%s',
            Text::quote($name),
            Text::quoteAll(array_keys($this->config->rules)),
            $advice,
        ));
    }
}
