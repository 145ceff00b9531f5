<?php

namespace BatonTests\Host;

use BatonTests\Support\Place;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\asStranger;
use function BatonTests\Support\hear;
use function BatonTests\Support\increment;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;

final class DeadlockTest extends TestCase
{
    /** Each process holds its first lock, and asks for its second once all do. */
    private function nest(array $pairs)
    {
        $at = new Place('mutex');
        $start = fn ($pair) => $this->spawn(
            function () use ($at, $pair) {
                [$outer, $inner] = array_map(fn ($name) => $at->lock($name, permits: $name === 'pool' ? 2 : 1), $pair);
                say(
                    thrown(fn () => $outer->synchronized(function () use ($inner, $pair) {
                        say();
                        hear();
                        $pair[1] === 'fiber'
                            ? asStranger(fn () => $inner->synchronized('time'))
                            : $inner->synchronized('time');
                    }))?->getMessage(),
                );
            },
        );
        $processes = array_map($start, $pairs);
        array_map(fn ($process) => $process->next(), $processes);
        return $processes;
    }

    public static function cycles()
    {
        yield 'two' => [[['a', 'b'], ['b', 'a']]];
        yield 'three and a bystander' => [[['x', 'a'], ['a', 'b'], ['b', 'c'], ['c', 'a']]];
        yield 'through every permit' => [[['pool', 'a'], ['pool', 'a'], ['a', 'pool']]];
        yield 'through a Fiber that blocks its thread' => [[['a', 'fiber'], ['fiber', 'a']]];
    }

    /** @dataProvider cycles */
    public function testOneProcessIsToldTheCycleAndTheOthersFinish($pairs)
    {
        $processes = array_map(fn ($process) => $process->tell(), $this->nest($pairs));
        $errors = array_filter(array_map(fn ($process) => $process->next(5), $processes));
        self::assertCount(1, $errors);
        $step = 'waits for "[^"]+", held by pid \d+ on \S+ \(\S+:\d+\), which';
        self::assertMatchesRegularExpression("/deadlock: this call ($step ){2,3}is the caller/", current($errors));
    }

    public function testCycleThroughOnlySomePermitsIsNoDeadlock()
    {
        [$stuck, $free, $asker] = $this->nest([['pool', 'a'], ['pool', 'b'], ['a', 'pool']]);
        self::assertTrue($stuck->tell()->isSilent() && $asker->tell()->isSilent(0.2) && $stuck->isSilent(0));
        self::assertSame([null, null, null], [$free->tell()->next(), $asker->next(), $stuck->next()]);
    }

    public function testOrderedNestingUnderLoadRaisesNoAlarm()
    {
        $at = new Place('mutex');
        $this->race(12, function () use ($at) {
            for ($i = 0; $i < 25; $i++) {
                $outer = rand(0, 9) ? $at->lock('a:' . rand(1, 5)) : $at->lock('a')->wide();
                $outer->synchronized(fn () => $at
                    ->lock('b' . rand(1, 3))
                    ->shared()
                    ->synchronized(fn () => $at->lock('c')->synchronized(fn () => increment(
                        $at->file('n'),
                        $i ? 500 : 30000,
                    ))));
            }
        });
        self::assertStringEqualsFile($at->file('n'), '300');
    }

    public function testFiberThatBlocksItsThreadPassesAWaiterThatTheThreadHoldsUp()
    {
        foreach ([new Place('mutex'), new Place('redis', Redis::shared()->url())] as $at) {
            $guard = $at->lock()->shared()->acquire();
            $this->waiter($at->lock(), fn () => $at->lock());
            self::assertSame(1, asStranger(fn () => $at
                ->lock()
                ->shared()
                ->synchronized(fn () => 1, 5)));
        }
    }
}
