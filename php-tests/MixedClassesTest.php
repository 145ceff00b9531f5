<?php

namespace BatonTests;

use Baton\FlockMutex;
use Baton\Lock;
use Baton\Mutex;
use Baton\RedisMutex;
use Baton\TimeoutException;
use BatonTests\Support\Place;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function Baton\all;
use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;
use function BatonTests\Support\scratch;

final class MixedClassesTest extends TestCase
{
    public function testAllOfEveryClassAndSpellingDoesNotDeadlock()
    {
        [$one, $two, $directory] = [Redis::shared(), new Redis(), scratch()];
        $urls = [[$one->url(), "unix://$one->directory/redis.sock"], ["redis://localhost:$two->port", $two->url()]];
        $this->race(4, function () use ($urls, $directory) {
            for ($i = 0; $i < 50; $i++) {
                $locks = [
                    new Mutex($directory),
                    new FlockMutex(rand(0, 1) ? "$directory/a" : "$directory/./a"),
                    new FlockMutex("$directory/b"),
                    new RedisMutex($urls[0][rand(0, 1)], $directory),
                    new RedisMutex($urls[1][rand(0, 1)], $directory),
                ];
                shuffle($locks);
                all(...$locks)->synchronized(fn () => increment("$directory/count"), 10);
            }
        });
        self::assertStringEqualsFile("$directory/count", '200');
    }

    public function testFailureInOnePlaceUndoesTheOthers()
    {
        [$local, $at] = [new Mutex('undone'), new Place('redis', Redis::shared()->url())];
        $this->holder(fn () => $at->lock());
        self::assertRefuses(TimeoutException::class, $at->scope, all($at->lock(), $local), 0.02);
        self::assertTrue(isFree($local));
    }

    public function testFenceNeedsOnePlace()
    {
        $fence = fn (Lock ...$locks) => all(...$locks)->synchronized(fn ($guard) => $guard->fence());
        self::assertGreaterThan($fence(new Mutex('f1')), $fence(new Mutex('f1'), new Mutex('f2')));
        $remote = new RedisMutex(Redis::shared()->url(), 'f1');
        self::assertThrows(\LogicException::class, 'several places', fn () => $fence(new Mutex('f1'), $remote));
    }

    public function testAllOfNothingIsAlwaysFree()
    {
        self::assertSame(1, all()->synchronized(fn () => 1));
    }
}
