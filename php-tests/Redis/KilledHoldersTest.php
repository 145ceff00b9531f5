<?php

namespace BatonTests\Redis;

use Baton\Monitor;
use BatonTests\Support\Fpm;
use BatonTests\Support\HostsCase;
use BatonTests\Support\Process;
use BatonTests\Support\Redis;
use BatonTests\Support\Script;
use BatonTests\Support\Sentinel;

use function Baton\all;
use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\until;

/** A holder's own host frees the lock once it has died, and nobody does before. How soon is benchmarked. */
final class KilledHoldersTest extends HostsCase
{
    private function holderHere(array $wrapper = [])
    {
        $at = $this->at;
        return $this->holder(fn () => $at->lock(), $this->host(), $wrapper);
    }

    /**
     * @testWith [9]
     *           [11]
     */
    public function testTryFromItsHostGetsTheLockAndReportsTheDeadHolderOnce($signal)
    {
        [$at, $holder] = [$this->at, $this->holderHere(['prlimit', '--core=0'])];
        $holder->signal($signal)->wait();
        self::assertFalse($this->isFreeOn('there'));
        [$areFree, $alerts, $recoveries] = $this->spawn(function () use ($at) {
            $alerts = new \ArrayObject();
            Monitor::onAlert(fn ($alert) => $alerts[] = "$alert->kind: $alert->message");
            $areFree = [isFree($at->lock()), isFree($at->lock())];
            say([$areFree, (array) $alerts, array_sum(array_column(Monitor::stats(), 'recoveries'))]);
        }, $this->host())->next();
        self::assertSame([[true, true], 1, 1], [$areFree, count($alerts), $recoveries]);
        self::assertMatchesRegularExpression("/^dead_holder: .* pid $holder->pid .*which died/", $alerts[0]);
    }

    /** @dataProvider servers */
    public function testWaiterFromItsHostFreesTheLockForWhoeverIsNext($kind)
    {
        $this->useServers($kind);
        $holder = $this->holderHere();
        [$next, $local] = [$this->waiterOn('there'), $this->waiterOn('here')];
        $holder->kill();
        self::assertSame('in', $next->next());
        self::assertTrue($local->isSilent());
        self::release($next);
        self::assertSame('in', $local->next());
    }

    /** @dataProvider servers */
    public function testAnyLockFromItsHostUnderAnyPrefixFreesAllThatItHeldButNoLease($kind)
    {
        $this->useServers($kind);
        $at = $this->at;
        $holder = $this->spawn(function () use ($at) {
            $at->lock('lease')->lease(600)->acquire();
            $held = all($at->lock('a'), $at->lock('b')->shared(), $at->lock('c', permits: 2))->acquire();
            $many = array_map(fn ($number) => $at->lock("many:$number")->acquire(0), range(1, 200));
            say();
            hear();
        }, $this->host());
        $holder->next();
        $waiter = $this->waiterOn('there');
        $holder->kill();
        self::assertTrue($this->spawn(fn () => say(isFree($at->lock('x', prefix: 'other:'))), $this->host())->next());
        self::assertSame('in', $waiter->next());
        $names = array_column(Monitor::locks($at->url), 'name');
        self::assertEqualsCanonicalizing(["{$at->scope}a", "{$at->scope}lease"], $names);
    }

    public function testLockOnAnotherRedisOrDatabaseDoesNotUseUpTheProof()
    {
        $this->holderHere()->kill();
        [$at, $other] = [$this->at, new Redis()];
        foreach ([$at->via($other->url()), $at->via("$at->url/1")] as $elsewhere) {
            self::assertTrue($this->spawn(fn () => say(isFree($elsewhere->lock())), $this->host())->next());
        }
        self::assertFalse($this->isFreeOn('there'));
        $this->at = $at->via("redis://localhost:{$this->redis->port}");
        self::assertSame([true, true], [$this->isFreeOn('here', 'b'), $this->isFreeOn('there')]);
    }

    public function testProofOutlastsAFailover()
    {
        $this->at = $this->at->via(($set = new Sentinel())->url());
        [$holder, $primary] = [$this->holderHere(), $set->primary()];
        $holder->kill();
        until(fn () => $set->sentinels[0]->call('SENTINEL', 'FAILOVER', 'shop') === 'OK');
        until(fn () => $set->primary() !== $primary);
        $primary->process->kill();
        $at = $this->at;
        self::assertSame('in', $this->contender(fn () => $at->lock('b'), $this->host())->next());
        self::assertTrue($this->isFreeOn('there'));
    }

    public function testPrefixThatIsTooLongForTheHostFileIsFreedByATryForTheName()
    {
        $this->at->options['prefix'] = str_repeat('p', 1000);
        $this->holderHere()->kill();
        self::assertTrue($this->isFreeOn('here'));
    }

    public function testWaiterThatWasHandedTheLockAsItDiedIsFreedAndIsNoDeadHolder()
    {
        [$at, $guard] = [$this->at, $this->at->lock()->acquire()];
        $waiter = $this->waiterOn('here')->signal(Process::STOP);
        $guard->release();
        $waiter->kill();
        $other = fn () => say([isFree($at->lock('b')), array_sum(array_column(Monitor::stats(), 'recoveries'))]);
        self::assertSame([[true, 0], true], [$this->spawn($other, $this->host())->next(), isFree($at->lock())]);
    }

    public function testNewWorkerOfFpmFreesTheWaitersOfOtherHosts()
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        [$at, $fpm] = [$this->at, new Fpm(ini: $this->host())];
        $request = $fpm->start(Script::write(fn () => $at->lock()->synchronized(fn () => sleep(600))));
        $pid = until(fn () => $at->lock()->status()->holders)[0]->pid;
        $waiter = $this->waiterOn('there');
        posix_kill($pid, Process::KILL);
        self::assertTrue($waiter->isSilent(0.2));
        self::assertSame([true, 'in'], [$fpm->run(fn () => isFree($at->lock('other'))), $waiter->next()]);
    }

    public function testHolderThatIsPausedAndHasLostItsConnectionKeepsItsLock()
    {
        $holder = $this->holderHere()->signal(Process::STOP);
        $this->redis->call('CLIENT', 'KILL', 'TYPE', 'pubsub');
        $waiter = $this->waiterOn('here');
        self::assertSame([false, true], [$this->isFreeOn('here'), $waiter->isSilent(0.3)]);
        self::release($holder->signal(Process::CONTINUE));
    }

    public function testNothingIsStolenThroughACopyOfTheHostsFiles()
    {
        $holder = $this->holderHere();
        foreach (glob($this->at->file('here*')) as $file) {
            copy($file, str_replace('/here', '/clone', $file));
        }
        self::assertFileExists($this->at->file('clone.host-' . posix_geteuid()));
        self::assertSame([false, true], [$this->isFreeOn('clone'), $this->waiterOn('clone')->isSilent(0.3)]);
        self::release($holder);
    }

    public function testHolderWhoseHostFileIsDeletedKeepsItsLock()
    {
        $holder = $this->holderHere();
        array_map('unlink', glob($this->at->file('here*')));
        self::assertFalse($this->isFreeOn('here'));
        self::release($holder);
    }

    public function testPidNamespacesOnOneTableNeitherStealNorKeepALock()
    {
        self::needsRoot();
        $container = ['unshare', '--pid', '--fork', '--kill-child', '--mount-proc'];
        $holder = $this->holderHere($container);
        $waiter = $this->waiterOn('here', wrapper: $container);
        self::assertSame([false, true], [$this->isFreeOn('here', wrapper: $container), $waiter->isSilent(0.2)]);
        $holder->kill();
        self::assertSame('in', $waiter->next());
    }

    public function testChildOfAKilledHolderDoesNotKeepItAlive()
    {
        self::needsPcntl();
        $at = $this->at;
        $holder = $this->spawn(function () use ($at) {
            $guard = $at->lock()->acquire();
            pcntl_fork() || say();
            hear();
        }, $this->host());
        $holder->next();
        $holder->kill();
        self::assertTrue($this->isFreeOn('here'));
    }

    public function testOnePermitIsFreedAmongManyLivingHolds()
    {
        $at = $this->at;
        $living = $this->holder(fn () => $at->lock(permits: 2), $this->host());
        $dead = $this->holder(fn () => $at->lock(permits: 2), $this->host());
        $worker = $this->spawn(function () use ($at) {
            $many = array_map(fn ($number) => $at->lock("many:$number")->acquire(), range(1, 200));
            for (say(); hear(); say(isFree($at->lock(permits: 2)))) {
                usleep(100_000);
            }
        }, $this->host());
        $worker->next();
        $dead->kill();
        self::assertTrue($worker->tell()->next());
    }

    public function testLockOfBatonRunWhoseKeeperIsKilledIsFreedOnlyOnceItsProgramsChildrenAreGone()
    {
        // In a process group of its own: the kernel would continue it if the keeper's death orphaned ours.
        $alone = ['perl', '-e', 'setpgrp; exec @ARGV'];
        $command = [...$alone, 'baton', '--table', $this->at->file('here'), '--redis', $this->at->url, 'run'];
        $front = new Process([...$command, "{$this->at->scope}a", '--ttl', 600, '--', 'sh', '-c', 'sleep 600; :']);
        $keeper = until(fn () => $this->at->lock()->status()->holders)[0]->pid;
        $waiter = $this->waiterOn('there');
        $front->signal(Process::STOP);
        posix_kill($keeper, Process::KILL);
        until(fn () => str_contains(file_get_contents("/proc/$keeper/stat"), ') Z'));
        self::assertSame([false, true], [$this->isFreeOn('here'), $waiter->isSilent()]);
        self::assertSame([137, 'in'], [$front->signal(Process::CONTINUE)->wait(), $waiter->next()]);
    }
}
