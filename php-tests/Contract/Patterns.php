<?php

namespace BatonTests\Contract;

use Baton\ConflictException;
use Baton\Guard;
use Baton\TimeoutException;

use function Baton\all;
use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;

trait Patterns
{
    public function testAllTakesEveryLockOrNone()
    {
        $at = $this->at;
        $both = all($at->lock('a'), $at->lock('b'));
        $holder = $this->holder(fn () => $at->lock('b'));
        self::assertRefuses(TimeoutException::class, 'b', $both, 0.05);
        self::assertTrue(isFree($at->lock('a')));
        self::release($holder);
        self::assertSame(
            [false, false],
            $both->synchronized(fn () => [isFree($at->lock('a')), isFree($at->lock('b'))]),
        );
        self::assertTrue(isFree($both));
    }

    public function testAllDoesNotDeadlockWhateverTheOrder()
    {
        $at = $this->at;
        $this->race(4, function () use ($at) {
            for ($names = ['a', 'b', 'c'], $i = 0; $i < 60; $i++) {
                shuffle($names);
                all(...array_map($at->lock(...), $names))->synchronized(fn () => increment($at->file('count'), 1));
            }
        });
        self::assertStringEqualsFile($at->file('count'), '240');
    }

    public function testAllTakesOnlyWhatTheOwnerLacks()
    {
        $at = $this->at;
        $outer = $at->lock('a')->acquire();
        $inner = all($at->lock('a'), all($at->lock('b'), $at->lock('b')->shared()), $at->lock('c')->shared())->acquire(
            0,
        );
        $outer->release();
        self::assertFalse(isFree($at->lock('a')) || isFree($at->lock('b')->shared()));
        self::assertTrue(isFree($at->lock('c')->shared()));
        $inner->release();
        self::assertTrue(isFree(all($at->lock('a'), $at->lock('b'), $at->lock('c'))));
    }

    public function testAllUsesTheShortestTimeout()
    {
        $at = $this->at;
        $this->holder(fn () => $at->lock('a'));
        $locks = all($at->lock('a', timeout: INF), $at->lock('b', timeout: 0.04), $at->lock('c'));
        self::assertRefuses(TimeoutException::class, 'after 0.04 s', $locks);
    }

    public function testCheckRunsUnlockedThenLocked()
    {
        $lock = $this->at->lock();
        $run = function ($answers, ...$otherwise) use ($lock) {
            $seen = [];
            $check = function () use (&$answers, &$seen, $lock) {
                $seen[] = isFree($lock) ? 'free' : 'locked';
                return array_shift($answers);
            };
            return [
                $lock->check($check)->then(fn (Guard $guard) => $guard->isHeld() ? 'ran' : '', ...$otherwise),
                ...$seen,
            ];
        };
        self::assertSame(['ran', 'free', 'locked'], $run([true, 1]));
        self::assertSame([false, 'free'], $run([false]));
        self::assertSame([false, 'free', 'locked'], $run([true, null]));
        self::assertSame([true, 'free', 'locked'], $run([true, false], fn () => isFree($lock)));
    }

    public function testCheckThatThrowsUnderTheLockReleases()
    {
        $lock = $this->at->lock();
        $check = $lock->check(fn () => isFree($lock) || throw new \DomainException('second'));
        self::assertThrows(\DomainException::class, 'second', fn () => $check->then(fn () => self::fail()));
        self::assertTrue(isFree($lock));
    }

    public function testOptimisticTakesTheLockOnlyAfterItsTries()
    {
        [$lock, $seen] = [$this->at->lock(), []];
        $attempt = function () use ($lock, &$seen) {
            $seen[] = isFree($lock);
            return count($seen) < 4 ? throw new ConflictException() : 'done';
        };
        self::assertSame('done', $lock->optimistic($attempt, tries: 2));
        self::assertSame([true, true, false, false], $seen);
        self::assertTrue($lock->optimistic(fn () => isFree($lock)));
        self::assertThrows(
            \DomainException::class,
            '',
            fn () => $lock->optimistic(fn () => throw new \DomainException()),
        );
    }

    public function testOptimisticGivesUpWhenTimeRunsOut()
    {
        $lock = $this->at->lock(timeout: 0.05);
        $always = fn () => $lock->optimistic(fn () => throw new ConflictException());
        $timeout = self::assertThrows(TimeoutException::class, 'conflict', $always);
        self::assertInstanceOf(ConflictException::class, $timeout->getPrevious());
        self::assertTrue(isFree($lock));
    }
}
