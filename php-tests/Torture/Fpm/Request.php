<?php

namespace BatonTests\Torture\Fpm;

use Baton\AcquireException;
use Baton\Lock;
use BatonTests\Contract\Ending;
use BatonTests\Support\Place;
use BatonTests\Torture\Flaw;
use BatonTests\Torture\Ledger;
use BatonTests\Torture\Violation;

use function Baton\all;

/** One request to FPM. It takes a lock that is its own and one that others want, and ends as it is told. */
final class Request
{
    /** How often each is chosen. */
    public const ENDINGS = [
        'return' => 600, 'caught exception' => 80, 'uncaught exception' => 80, 'E_USER_ERROR' => 60, 'exit' => 50,
        'compile error' => 30, 'memory limit' => 5, 'forgotten Guard' => 50, 'suspended Fiber' => 45,
    ];
    /** These take a second or more, so they are not left to chance. */
    public const HANG = 'request_terminate_timeout';
    public const SPIN = 'time limit';

    private const COMMON_NAMES = 3;

    public readonly int $cell;
    private readonly bool $reads;
    private readonly bool $together;

    public function __construct(
        public readonly int $number,
        public readonly string $ending,
        private readonly Place $at,
        private readonly int $ledger,
        private readonly ?Flaw $flaw,
    ) {
        $kind = array_search($at->kind, ['mutex', 'flock', 'redis']);
        $this->cell = $kind * self::COMMON_NAMES + mt_rand(0, self::COMMON_NAMES - 1);
        [$this->reads, $this->together] = [mt_rand(0, 3) === 0, mt_rand(0, 7) === 0];
    }

    /** A lock that no other request takes. */
    public function ownLock(): Lock
    {
        return $this->lock("request:$this->number");
    }

    /** A lock that other requests want too. */
    public function commonLock(): Lock
    {
        return $this->lock("common:$this->cell");
    }

    /** Whether $body is that of a request that got its locks and ended as it was told. */
    public function expects(string $body): bool
    {
        $rest = match ($this->ending) {
            'caught exception' => '\[caught]$',
            'uncaught exception' => '\s*Fatal error: Uncaught Exception: uncaught',
            'exit' => 'exited$',
            'compile error' => '\s*Fatal error: Cannot redeclare',
            'memory limit' => '\s*Fatal error: Allowed memory',
            'E_USER_ERROR' => '\s*Fatal error: fatal',
            self::SPIN => '\s*Fatal error: Maximum execution time',
            default => '$',
        };
        // PHP discards the output when it runs out of memory.
        return preg_match($this->ending === 'memory limit' ? "/$rest/" : "/^\[inside]$rest/", $body);
    }

    public function cleanUp()
    {
        $this->at->kind === 'flock' && unlink($this->at->file("request:$this->number.lock"));
    }

    public function serve()
    {
        $common = $this->reads ? $this->commonLock()->shared() : $this->commonLock();
        try {
            $this->together
                ? $this->under(all($this->ownLock(), $common), $this->work(...))
                : $this->under($this->ownLock(), fn () => $this->under($common, $this->work(...)));
        } catch (AcquireException $refusal) {
            echo '[refused] ', get_class($refusal), ': ', $refusal->getMessage();
        } catch (Violation $violation) {
            echo '[violation] ', $violation->getMessage();
        } catch (\DomainException) {
            echo '[caught]';
        }
    }

    private function under(Lock $lock, \Closure $code)
    {
        $this->flaw ? $this->flaw->synchronized($lock, $code, 0.25) : $lock->synchronized($code, 0.25);
    }

    private function work()
    {
        $stamp = 10 ** (Ledger::STAMP - 1) + $this->number;
        (new Ledger($this->ledger))->{$this->reads ? 'read' : 'write'}($this->cell, 1, $stamp, fn () => usleep(1));
        echo '[inside]';
        match ($this->ending) {
            'return' => null,
            'caught exception' => throw new \DomainException(),
            'forgotten Guard' => $this->forgetGuard(),
            'suspended Fiber' => $this->suspendFiber(),
            self::HANG => sleep(60),
            // At one stroke: PHP keeps some of what a request has touched, which would pass for growth.
            'memory limit' => ini_set('memory_limit', '16M') . str_repeat('x', 1 << 25),
            default => Ending::by($this->ending),
        };
    }

    private function forgetGuard()
    {
        $cycle = new \stdClass();
        [$cycle->self, $cycle->guard] = [$cycle, $this->ownLock()->acquire()];
    }

    /** The Fiber gets the lock once the request has let it go. */
    private function suspendFiber()
    {
        $GLOBALS['fiber'] = new \Fiber(fn () => $this->ownLock()->synchronized(fn () => \Fiber::suspend()));
        register_shutdown_function($GLOBALS['fiber']->start(...));
    }

    private function lock(string $name): Lock
    {
        return $this->ending === self::HANG ? $this->at->mortal($name) : $this->at->lock($name);
    }
}
