<?php

declare(strict_types=1);

namespace Baton\Fallback;

use Baton\DeadlockException;
use Baton\Support\Text;

/** @internal Claims that one owner has been granted. It lasts as long as a Guard refers to it. */
final class Hold
{
    /** @var \WeakMap<self, true>|null */
    private static ?\WeakMap $all = null;
    /** @var \WeakMap<\Fiber, object>|null The owner of each Fiber, which outlives it. */
    private static ?\WeakMap $owners = null;

    /** @var list<self> Those that were held when the script ended. */
    private static array $pinned = [];

    private readonly int $pid;
    /** @var \WeakMap<PlainGuard, true> */
    private readonly \WeakMap $guards;

    /**
     * @param list<PlainClaim> $claims
     * @param object|null $owner Null outside any Fiber.
     */
    public function __construct(
        private readonly array $claims,
        private readonly ?object $owner,
        public readonly Files $files,
    ) {
        $this->pid = (int) getmypid();
        $this->guards = new \WeakMap();
        if (self::$all === null) {
            self::$all = new \WeakMap();
            // PHP frees global variables before it has run the last destructors and written the session.
            register_shutdown_function(static function (): void {
                foreach (self::$all ?? [] as $hold => $_) {
                    self::$pinned[] = $hold;
                }
            });
        }
        self::$all[$this] = true;
    }

    public function attach(PlainGuard $guard): void
    {
        $this->guards->offsetSet($guard, true);
    }

    public function detach(PlainGuard $guard): void
    {
        $this->guards->offsetUnset($guard);
        if (count($this->guards) === 0) {
            self::$all?->offsetUnset($this);
            $this->files->unlock();
        }
    }

    public static function caller(): ?object
    {
        $fiber = \Fiber::getCurrent();
        self::$owners ??= new \WeakMap();
        return $fiber === null ? null : self::$owners[$fiber] ??= new \stdClass();
    }

    /**
     * The owner's hold that covers $claim.
     *
     * @throws DeadlockException If it has one that only overlaps it.
     */
    public static function covering(PlainClaim $claim, ?object $owner): ?self
    {
        $weaker = null;
        foreach (self::overlapping($claim) as [$hold, $held]) {
            if ($hold->owner === $owner && $held->covers($claim)) {
                return $hold;
            }
            $weaker = $hold->owner === $owner ? $held->name : $weaker;
        }
        return $weaker === null ? null : throw new DeadlockException(sprintf(
            'Cannot lock %s: the caller holds %s in a weaker mode, and an upgrade could wait for itself.',
            Text::quote($claim->name),
            Text::quote($weaker),
        ));
    }

    /** Whether the holds of this process alone keep a newcomer from getting $claim. */
    public static function block(PlainClaim $claim): bool
    {
        $permits = 0;
        foreach (self::overlapping($claim) as [, $held]) {
            if ($held->mode !== $claim->mode || ($claim->mode !== PlainClaim::SHARED && ++$permits >= $claim->mode)) {
                return true;
            }
        }
        return false;
    }

    /** @return list<array{self, PlainClaim}> A forked child has none of its parent's. */
    private static function overlapping(PlainClaim $claim): array
    {
        $found = [];
        foreach (self::$all ?? [] as $hold => $_) {
            foreach ($hold->pid === getmypid() ? $hold->claims : [] as $held) {
                if ($held->overlaps($claim)) {
                    $found[] = [$hold, $held];
                }
            }
        }
        return $found;
    }
}
