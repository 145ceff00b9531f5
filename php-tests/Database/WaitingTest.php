<?php

namespace BatonTests\Database;

use Baton\DatabaseMutex;
use Baton\Monitor;
use Baton\TimeoutException;
use BatonTests\Support\MariaDb;
use BatonTests\Support\Postgres;
use BatonTests\Support\Process;
use BatonTests\Support\Scheduler;

use function Baton\all;
use function BatonTests\Support\asStranger;
use function BatonTests\Support\hear;
use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;
use function BatonTests\Support\now;
use function BatonTests\Support\say;
use function BatonTests\Support\thrown;
use function BatonTests\Support\until;
use function BatonTests\Support\waiting;

/** Queues on one host and between several. */
final class WaitingTest extends DatabaseCase
{
    /** @dataProvider servers */
    public function testFiveHundredWaitersHoldOneConnectionAndAllGetIn($class)
    {
        self::needsPcntl();
        [, $at] = [$this->on($class), $this->at];
        $holder = $this->holder(fn () => $at->lock(), self::elsewhere());
        $probe = $at->lock();
        isFree($probe);
        $before = $this->server->sessions();
        $crowd = $this->spawn(function () use ($at) {
            $connect = fn () => new \PDO($at->url);
            for ($i = 0; $i < 500; $i++) {
                if (pcntl_fork() === 0) {
                    $name = $at->scope . 'a';
                    (new DatabaseMutex($connect, $name, 100))->synchronized(fn () => increment($at->file('count')));
                    posix_kill(getmypid(), SIGKILL);
                }
            }
            while (pcntl_wait($status) > 0) {
                continue;
            }
        });
        until(fn () => waiting($probe) === 500, '500 waiters');
        self::assertCount(1, array_diff($this->server->sessions(), $before));
        self::assertSame([], preg_grep("/$at->scope/", array_column(Monitor::locks(), 'name')));
        self::release($holder);
        $crowd->wait(100);
        self::assertStringEqualsFile($at->file('count'), '500');
    }

    /** @dataProvider servers */
    public function testWaitersKeepTheirOrderThroughALongWaitAndOneIsAtTheServer($class)
    {
        [, $at] = [$this->on($class), $this->at];
        $holder = $this->holder(fn () => $at->lock(), self::elsewhere());
        for ($waiters = []; count($waiters) < 4;) {
            $waiters[] = $this->waiter($at->lock(), fn () => new DatabaseMutex($at->pdo(), $at->scope . 'a'));
        }
        for ($end = now() + 1.5; now() < $end; usleep(20_000)) {
            self::assertLessThan(2, count($this->server->waiting()));
        }
        self::release($holder);
        foreach ($waiters as $waiter) {
            self::assertSame('in', $waiter->next());
            self::release($waiter);
        }
        $class === Postgres::class && self::assertStringNotContainsString('lock timeout', $this->server->log());
    }

    /** @dataProvider servers */
    public function testHostsExcludeEachOtherInEveryModeWithOrWithoutATable($class)
    {
        [, $at, $hasWide] = [$this->on($class), $this->at, $class === Postgres::class];
        $hosts = [self::elsewhere(), self::elsewhere(), ['baton.table' => '/nowhere/table']];
        $start = fn ($number) => $this->spawn(
            function () use ($at, $hasWide) {
                for (say(), hear(), $torn = $i = 0; $i < 150; $i++) {
                    [$goods, $writes] = [$i % 2, $i % 3 > 0];
                    $lock = $at->lock("shop:goods:$goods");
                    $lock = $hasWide && !rand(0, 3) ? $at->lock(rand(0, 1) ? 'shop' : 'shop:goods')->wide() : $lock;
                    $lock = rand(0, 4) ? $lock : all($lock, $at->lock('shop:user:' . rand(0, 1))->shared());
                    $read = fn () => @file_get_contents($at->file("count$goods"));
                    $writes && $lock->synchronized(fn () => increment($at->file("count$goods"), 50));
                    $writes || $torn += $lock->shared()->synchronized(fn () => $read() !== (usleep(300) ?? $read()));
                }
                say($torn);
            },
            $hosts[$number % 3],
        );
        $workers = array_map($start, range(0, 8));
        array_map(fn ($worker) => $worker->next(), $workers);
        array_map(fn ($worker) => $worker->tell(), $workers);
        self::assertSame(0, array_sum(array_map(fn ($worker) => $worker->next(100), $workers)));
        self::assertSame(['450', '450'], array_map('file_get_contents', [$at->file('count0'), $at->file('count1')]));
    }

    public static function writers()
    {
        return [[MariaDb::class, false], [Postgres::class, false], [Postgres::class, true]];
    }

    /** @dataProvider writers */
    public function testWriterHoldsBackTheReadersOfOtherHostsForAsLongAsItWaits($class, $isWide)
    {
        [, $at] = [$this->on($class), $this->at];
        $first = $this->holder(fn () => $at->lock('a:1')->shared());
        $writer = $this->contender(fn () => $isWide ? $at->lock('a')->wide() : $at->lock('a:1'), self::elsewhere());
        $this->awaitWaiters(1);
        usleep(50_000);
        $late = $this->contender(fn () => $at->lock('a:1')->shared(), self::elsewhere());
        self::assertTrue($late->isSilent(1.3));
        self::release($first);
        self::assertSame('in', $writer->next());
        self::release($writer);
        self::assertSame('in', $late->next());
    }

    public function testReadersBeyondTheSlotsWaitForAnyOne()
    {
        [, $at] = [$this->on(MariaDb::class), $this->at];
        $read = fn () => asStranger(fn () => $this->lock(new \PDO($at->url))->shared()->acquire(0));
        $guards = array_map($read, range(1, 8));
        $ninth = $this->contender(fn () => $at->lock()->shared());
        until(fn () => waiting($at->lock()));
        self::assertTrue($ninth->isSilent());
        $guards[3]->release();
        self::assertSame('in', $ninth->next());
    }

    public function testWriterHoldsBackLaterWideReaders()
    {
        [, $at] = [$this->on(Postgres::class), $this->at];
        $first = $this->holder(fn () => $at->lock('a')->wide()->shared());
        $writer = $this->contender(fn () => $at->lock('a:1'));
        $this->awaitWaiters(1);
        usleep(50_000);
        self::assertTrue($this->contender(fn () => $at->lock('a')->wide()->shared())->isSilent(1.3));
        self::release($first);
        self::assertSame('in', $writer->next());
    }

    /** @dataProvider servers */
    public function testReaderOfAnotherFiberStaysBehindAWaitingWriter($class)
    {
        [$reader, $at] = [$this->lock($this->on($class))->shared(), $this->at];
        $guard = $reader->acquire();
        self::assertTrue(isFree($reader));
        $this->contender(fn () => $at->lock(), self::elsewhere());
        $this->awaitWaiters(1);
        self::assertTrue(until(fn () => !isFree($reader), 'readers to be held back', 5));
    }

    /** @dataProvider servers */
    public function testHolderOnAnotherConnectionPassesTheWaiterThatItHoldsUp($class)
    {
        [, $at] = [$this->on($class), $this->at];
        $brief = $this->spawn(fn () => $at->lock('b')->synchronized(fn () => say() ?? hear() && usleep(200_000)));
        $brief->next();
        $guard = $this->lock(fn () => new \PDO($at->url))->acquire();
        $this->waiter($at->lock(), fn () => all($at->lock(), $at->lock('b')));
        $brief->tell();
        self::assertSame(1, $this->lock(fn () => new \PDO($at->url), 'b')->synchronized(fn () => 1, 10));
    }

    public function testWideReadersRunTogether()
    {
        [, $at] = [$this->on(Postgres::class), $this->at];
        $first = $this->holder(fn () => $at->lock('order')->wide()->shared());
        $second = $this->holder(fn () => $at->lock('order')->wide()->shared());
        self::release($first);
        self::assertSame([false, true], [isFree($at->lock('order:1')), isFree($at->lock('order:1')->shared())]);
        self::release($second);
        self::assertTrue(isFree($at->lock('order:1')));
    }

    /** @dataProvider servers */
    public function testTriesThatDoNotConflictNeverFail($class)
    {
        [, $at] = [$this->on($class), $this->at];
        self::assertSame([0, 0, 0, 0], $this->race(4, function () use ($at) {
            [$own, $shared] = [$at->lock('a:b:c:' . getmypid()), $at->lock('a:b:c:all')->shared()];
            for ($failed = $i = 0; $i < 1000; $i++) {
                $failed += ($i % 2 ? $own : $shared)->trySynchronized(fn () => 0, fn () => 1);
            }
            return $failed;
        }));
    }

    /** @dataProvider servers */
    public function testFibersOnOneConnectionShareAndExcludeAsProcessesDo($class)
    {
        [$pdo, $loop, $log] = [$this->on($class), new Scheduler(), new \ArrayObject()];
        $lock = $this->lock($pdo, 'order:1');
        $kinds = ['r1' => $lock->shared(), 'r2' => $lock->shared(), 'w' => $lock];
        $class === Postgres::class && $kinds['wide'] = $this->lock($pdo, 'order')->wide()->shared();
        foreach ($kinds as $name => $kind) {
            $loop->go(fn () => $kind->synchronized(function () use ($name, $log, $loop) {
                [$log[] = "+$name", $loop->sleep($name === 'r1' ? 0.02 : 0.05), $log[] = "-$name"];
                $name === 'r2' && self::assertFalse($this->isFree('order:1'));
            }));
        }
        $loop->run();
        self::assertMatchesRegularExpression('/^\+r1\+r2-r1-r2\+w-w(\+wide-wide)?$/', implode((array) $log));
        self::assertTrue($this->isFree('order:1'));
    }

    /** @dataProvider servers */
    public function testSignalHandlerRunsDuringALongWait($class)
    {
        self::needsPcntl();
        [, $at] = [$this->on($class), $this->at];
        $guard = $at->lock()->acquire();
        $waiter = $this->contender(function () use ($at) {
            pcntl_async_signals(true);
            pcntl_signal(SIGTERM, fn () => say('handled'));
            return $at->lock(timeout: INF);
        });
        $this->awaitWaiters(1);
        usleep(1_100_000);
        self::assertSame('handled', $waiter->signal(Process::TERM)->next(1.5));
    }

    /** @dataProvider servers */
    public function testTimeoutNamesTheSessionOfAnotherHost($class)
    {
        [$pdo, $at] = [$this->on($class), $this->at];
        $holder = $this->spawn(function () use ($at) {
            $guard = $at->lock()->shared()->acquire();
            say() ?? hear();
        }, self::elsewhere());
        $holder->next();
        $message = self::assertRefuses(TimeoutException::class, 'after 0.1 s', $this->lock($pdo), 0.1)->getMessage();
        self::assertSame(1, preg_match('/held by \w+ (\d+) of clerk from 127\.0\.0\.1/', $message, $found), $message);
        $this->server->kill($found[1]);
        self::assertTrue($this->isFree());
    }

    /** @dataProvider servers */
    public function testStatisticsAndAlertsShowTheLockAndNothingOfItsQueue($class)
    {
        [, $at, $host] = [$this->on($class), $this->at, self::elsewhere()];
        $holder = $this->holder(fn () => new DatabaseMutex($at->pdo(), 'goods:1'), $host);
        $waiter = $this->spawn(function () use ($at) {
            $alerts = new \ArrayObject();
            Monitor::onAlert(fn ($alert) => $alerts[] = "$alert->kind $alert->name");
            $lock = new DatabaseMutex($at->pdo(), 'goods:1');
            thrown(fn () => $lock->synchronized('time', 0.01));
            say(Monitor::locks());
            $lock->synchronized('time');
            say([(array) $alerts, Monitor::stats()]);
        }, $host + ['baton.slow_wait' => 0.001]);
        self::assertSame([], $waiter->next());
        $this->awaitWaiters(1);
        $holder->kill();
        [$alerts, $rows] = $waiter->next();
        self::assertEqualsCanonicalizing(['timeout goods:1', 'slow_wait goods:1', 'dead_holder goods:1'], $alerts);
        $expected = [
            'class' => 'DatabaseMutex', 'pattern' => 'goods:*', 'acquisitions' => 2, 'contended' => 1, 'timeouts' => 1,
            'recoveries' => 1,
        ];
        self::assertSame([$expected], array_map(fn ($row) => array_intersect_key($row, $expected), $rows));
    }
}
