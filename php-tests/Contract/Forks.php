<?php

namespace BatonTests\Contract;

use Baton\Guard;

use function BatonTests\Support\hear;
use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;

trait Forks
{
    public function testChildNeitherHoldsNorReleases()
    {
        self::needsPcntl();
        $at = $this->at;
        $parent = $this->spawn(function () use ($at) {
            $lock = $at->lock();
            $role = $lock->synchronized(function (Guard $guard) use ($lock) {
                if (pcntl_fork() === 0) {
                    say([$guard->isHeld(), $lock->trySynchronized(fn () => 'entered')]);
                    return 'child';
                }
                pcntl_wait($status);
                say([$status, $guard->isHeld()]);
                hear();
                return 'parent';
            });
            $role === 'parent' && say('out');
        });
        self::assertSame([false, null], $parent->next());
        self::assertSame([0, true], $parent->next());
        self::assertFalse(isFree($at->lock()));
        self::release($parent);
    }

    public function testChildrenDoNotProlongTheLockOfAKilledParent()
    {
        self::needsPcntl();
        $at = $this->at;
        $parent = $this->spawn(function () use ($at) {
            $guard = $at->mortal()->acquire();
            $program = proc_open(['cat'], [STDIN], $pipes);
            pcntl_fork() === 0 && say();
            hear();
        });
        $parent->next();
        $parent->kill();
        self::assertTrue($at->lock()->synchronized(fn () => true, 10));
    }

    public function testObjectFromBeforeAForkWorksInBoth()
    {
        self::needsPcntl();
        $at = $this->at;
        $parent = $this->spawn(function () use ($at) {
            $lock = $at->lock();
            $lock->synchronized(fn () => null);
            $isChild = pcntl_fork() === 0 || pcntl_fork() === 0;
            for ($i = 0; $i < 100; $i++) {
                $lock->synchronized(fn () => increment($at->file('count'), 1));
            }
            while (!$isChild && pcntl_wait($status) > 0) {
                continue;
            }
        });
        self::assertSame(0, $parent->wait(), $parent->log());
        self::assertStringEqualsFile($at->file('count'), '300');
    }
}
