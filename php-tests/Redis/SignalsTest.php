<?php

namespace BatonTests\Redis;

use Baton\RedisMutex;
use BatonTests\Support\Apache;
use BatonTests\Support\Fpm;
use BatonTests\Support\HostsCase;
use BatonTests\Support\Process;
use BatonTests\Support\Proxy;
use BatonTests\Support\Redis;
use BatonTests\Support\Script;

use function Baton\all;
use function BatonTests\Support\hear;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\until;

/** A process that is told to end releases. Those who check are on other hosts, and so have no proof of its death. */
final class SignalsTest extends HostsCase
{
    /**
     * @testWith [1]
     *           [2]
     *           [3]
     *           [15]
     */
    public function testHolderReleasesAndStillEndsByTheSignal($signal)
    {
        $at = $this->at;
        $holder = $this->holder(fn () => $at->lock(), $this->host(), Process::DEFAULT_ACTIONS);
        $waiter = $this->waiterOn('there');
        self::assertSame([-$signal, 'in'], [$holder->signal($signal)->wait(), $waiter->next()]);
    }

    /** @dataProvider servers */
    public function testEveryKindOfHoldAndTheWaitOfAProcessEndButNotItsLease($kind)
    {
        $this->useServers($kind);
        [$at, $guard] = [$this->at, $this->at->lock('busy')->acquire()];
        $holder = $this->spawn(function () use ($at) {
            $at->lock('lease')->lease(600)->acquire();
            $held = all($at->lock('a'), $at->lock('b')->shared(), $at->lock('c', permits: 2))->acquire();
            $many = array_map(fn ($number) => $at->lock("many:$number")->acquire(), range(1, 300));
            $at->lock('busy')->synchronized('time');
        }, $this->host());
        until(fn () => $at->lock('busy')->status()->waiters);
        self::assertSame(-Process::TERM, $holder->signal(Process::TERM)->wait());
        $names = array_column(\Baton\Monitor::locks($at->url), 'name');
        self::assertEqualsCanonicalizing(["{$at->scope}busy", "{$at->scope}lease"], $names);
        self::assertTrue(isFree($at->lock('a')));
    }

    public function testCodeRunsNoFurtherInstructionOnceAnotherHasTheLock()
    {
        [$at, $file] = [$this->at, $this->at->file('count')];
        // The release is carried out long before the holder hears of it.
        ($proxy = new Proxy($this->redis))->fail(delay: 0.1);
        $slow = $at->via($proxy->url());
        $holder = $this->spawn(fn () => $slow->lock()->synchronized(function () use ($file) {
            for (say(), $out = fopen($file, 'a'); true; fwrite($out, '.')) {
                usleep(10);
            }
        }), $this->host());
        $holder->next();
        $holder->signal(Process::TERM);
        $size = $at->lock()->synchronized(fn () => strlen(@file_get_contents($file)));
        $holder->wait();
        self::assertSame($size, strlen(@file_get_contents($file)));
    }

    public function testWorkersThatAreEndedAtAnyPointOfTheirTurnsLeaveNothing()
    {
        $at = $this->at;
        for ($round = 0; $round < 8; $round++) {
            $work = function () use ($at) {
                for (say(); true; usleep(mt_rand(0, 50))) {
                    $at->lock()->synchronized(fn () => $at->lock('b')->shared()->synchronized('time'));
                }
            };
            $workers = array_map(fn ($number) => $this->spawn($work, $this->host("h$number")), [0, 0, 0, 1, 1, 2]);
            array_map(fn ($worker) => $worker->next(), $workers);
            usleep(mt_rand(10_000, 20_000));
            array_map(fn ($worker) => $worker->signal(Process::TERM), $workers);
            self::assertSame([-Process::TERM], array_unique(array_map(fn ($worker) => $worker->wait(), $workers)));
            self::assertSame([], \Baton\Monitor::locks($at->url));
        }
    }

    /**
     * @testWith ["forking"]
     *           ["allocating"]
     */
    public function testSignalThatComesWhileMallocIsLockedReleases($work)
    {
        $at = $this->at;
        for ($round = 0; $round < 12; $round++) {
            $holder = $this->spawn(function () use ($at, $work) {
                [$guard, $ballast] = [$at->lock()->acquire(0), str_repeat('x', 30 << 20)];
                for (say(); true;) {
                    $work === 'forking' ? proc_close(proc_open(['true'], [], $pipes)) : str_repeat('x', 5000);
                }
            }, $this->host("h$round"), ['env', 'MALLOC_ARENA_MAX=1', 'USE_ZEND_ALLOC=0']);
            $holder->next();
            usleep(mt_rand(0, 5000));
            self::assertSame([-Process::TERM, true], [$holder->signal(Process::TERM)->wait(), isFree($at->lock())]);
        }
    }

    public function testCodeThatTheJitSharesCanSetAHandlerInAProcessWithoutLocks()
    {
        self::needsPcntl();
        self::needs(extension_loaded('Zend OPcache'), 'opcache');
        $at = $this->at;
        $jit = ['opcache.enable_cli' => 1, 'opcache.jit' => 'tracing', 'opcache.jit_buffer_size' => '16M'];
        $parent = $this->spawn(function () use ($at) {
            foreach ([true, false] as $locks) {
                if (pcntl_fork() === 0) {
                    for ($locks && $at->lock(), $call = 0; $call < 1000; $call++) {
                        \pcntl_signal(\SIGUSR1, \SIG_IGN);
                    }
                    exit;
                }
                pcntl_wait($status);
            }
            say($status);
        }, $jit + ['opcache.file_update_protection' => 0]);
        self::assertSame(0, $parent->next());
    }

    public function testRedisThatHangsKeepsNeitherTheProcessNorItsLocksOnAnother()
    {
        [$at, $hung] = [$this->at, new Redis()];
        $other = $at->via($hung->url() . '?timeout=600');
        $holder = $this->holder(fn () => all($other->lock(), $at->lock()), $this->host());
        $hung->process->signal(Process::STOP);
        self::assertSame(-Process::TERM, $holder->signal(Process::TERM)->wait());
        self::assertTrue(isFree($at->lock()));
    }

    public function testReleaseGetsThroughWithoutANewConnectionAndWithoutTheOldOne()
    {
        [$at, $proxy] = [$this->at, new Proxy($this->redis)];
        $far = $at->via($proxy->url('?timeout=600'));
        $cut = $this->holder(fn () => $far->lock('cut'), $this->host());
        $full = $this->holder(fn () => $at->lock('full'), $this->host());
        $proxy->forgetConnections();
        $cut->signal(Process::TERM)->wait();
        self::assertTrue(isFree($at->lock('cut')));
        $this->redis->call('CONFIG', 'SET', 'maxclients', 1);
        $full->signal(Process::TERM)->wait();
        self::assertTrue(isFree($at->lock('full')));
    }

    /**
     * @testWith ["handled before"]
     *           ["handled inside"]
     *           ["ignored"]
     *           ["blocked"]
     */
    public function testSignalThatDoesNotEndTheProcessReleasesNothing($how)
    {
        self::needsPcntl();
        $at = $this->at;
        $holder = $this->spawn(function () use ($at, $how) {
            [$handle, $seen] = [fn () => pcntl_signal(SIGTERM, fn () => print('seen')), ob_start()];
            $how === 'handled before' && $handle();
            $how === 'blocked' && pcntl_sigprocmask(SIG_BLOCK, [SIGTERM]);
            $guard = $at->lock()->acquire();
            $how === 'handled inside' && $handle();
            posix_kill(getmypid(), SIGTERM);
            pcntl_signal_dispatch();
            say([ob_get_clean(), $guard->isHeld()]);
        }, $this->host(), $how === 'ignored' ? ['env', '--ignore-signal=TERM'] : []);
        self::assertSame([str_starts_with($how, 'handled') ? 'seen' : '', true], $holder->next());
    }

    public function testHandlerThatPutsTheDefaultBackAndSendsTheSignalAgainReleases()
    {
        self::needsPcntl();
        $at = $this->at;
        $holder = $this->spawn(function () use ($at) {
            pcntl_signal(SIGTERM, fn () => pcntl_signal(SIGTERM, SIG_DFL) && posix_kill(getmypid(), SIGTERM));
            $guard = $at->lock()->acquire();
            posix_kill(getmypid(), SIGTERM);
            pcntl_signal_dispatch();
            hear();
        }, $this->host());
        self::assertSame([-Process::TERM, true], [$holder->wait(), isFree($at->lock())]);
    }

    public function testChildThatIsEndedReleasesItsOwnLocksAndNotItsParents()
    {
        self::needsPcntl();
        $at = $this->at;
        $parent = $this->spawn(function () use ($at) {
            [$guard, $own] = [$at->lock()->acquire(), $at->lock('child')];
            foreach ([null, $own] as $lock) {
                if (pcntl_fork() === 0) {
                    $held = $lock?->acquire();
                    posix_kill(getmypid(), SIGTERM);
                }
                pcntl_wait($status);
                say($status);
            }
            hear();
        }, $this->host());
        self::assertSame([Process::TERM, Process::TERM], [$parent->next(), $parent->next()]);
        self::assertSame([false, true], [isFree($at->lock()), isFree($at->lock('child'))]);
    }

    public function testFirstProcessOfAContainerWhichTheSignalDoesNotEndKeepsItsLock()
    {
        self::needsRoot();
        $at = $this->at;
        $holder = $this->spawn(function () use ($at) {
            $guard = $at->lock()->acquire();
            posix_kill(getmypid(), 15);
            say([getmypid(), $guard->isHeld()]);
        }, $this->host(), ['unshare', '--pid', '--fork', '--kill-child']);
        self::assertSame([1, true], $holder->next());
    }

    public function testProcessThatRunsPhpOnAnotherThreadEndsWithoutReleasing()
    {
        self::needs(PHP_ZTS && is_file($config = dirname(PHP_BINARY) . '/php-config'), 'a thread-safe PHP');
        [$at, $extension] = [$this->at, $this->at->file('second_thread.so')];
        $compile = "cc -D_GNU_SOURCE -shared -fPIC \$($config --includes) -o $extension \"\$0\"";
        $compiler = new Process(['sh', '-c', $compile, __DIR__ . '/../Support/second_thread.c']);
        self::assertSame(0, $compiler->wait(), $compiler->log());
        $holder = $this->spawn(function () use ($at) {
            $guard = $at->lock()->acquire();
            say(\start_second_thread());
            hear();
        }, $this->host() + ['extension' => $extension]);
        $holder->next();
        self::assertSame([-Process::TERM, false], [$holder->signal(Process::TERM)->wait(), isFree($at->lock())]);
        self::assertTrue($this->isFreeOn('here'));
    }

    private function request(Fpm $fpm)
    {
        [$at, $go] = [$this->at, $this->at->file('go')];
        $script = Script::write(function () use ($at, $go) {
            echo $at->lock()->synchronized(fn () => until(fn () => is_file($go), patience: 600) ? 'done' : '');
        });
        $request = $fpm->start($script);
        until(fn () => $at->lock()->status()->holders);
        return $request;
    }

    /**
     * @testWith ["reload", 12]
     *           ["stop", 15]
     *           ["request_terminate_timeout", 0]
     */
    public function testFpmWorkerReleasesAt($event, $signal)
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        $fpm = new Fpm(1, $signal ? '' : "$event = 1", $this->host(), patience: 0);
        $request = $this->request($fpm);
        $waiter = $this->waiterOn('there');
        $fpm->master->signal($signal);
        self::assertSame(['in', [0, '']], [$waiter->next(), $fpm->finish($request)]);
        $event === 'stop' ? self::assertSame(0, $fpm->master->wait()) : self::assertSame(1, $fpm->run(fn () => 1));
    }

    public function testStopOfFpmSparesAChildThatIsNoWorker()
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        $file = $this->at->file('pid');
        $fpm = new Fpm(wrapper: ['sh', '-c', "sleep 30 & echo \$! >$file; exec \"\$@\"", '-']);
        $fpm->run(fn () => 1);
        $fpm->master->signal(Process::TERM)->wait();
        $pid = (int) file_get_contents($file);
        self::assertStringContainsString(') S', (string) @file_get_contents("/proc/$pid/stat"));
        posix_kill($pid, Process::KILL);
    }

    public function testGracefulStopOfFpmLetsTheRequestFinishUnderItsLock()
    {
        self::needs(Fpm::binary(), 'an FPM binary for this PHP');
        $request = $this->request($fpm = new Fpm(ini: $this->host()));
        $waiter = $this->waiterOn('there');
        $fpm->master->signal(3);
        self::assertTrue($waiter->isSilent(0.3));
        touch($this->at->file('go'));
        self::assertSame([[200, 'done'], 'in'], [$fpm->finish($request), $waiter->next()]);
    }

    /**
     * @testWith ["stop", 15]
     *           ["restart", 1]
     */
    public function testApacheWorkerReleasesAt($event, $signal)
    {
        self::needs(Apache::isInstalled(), "Debian's Apache with mod_php for this PHP");
        self::needsRoot();
        [$url, $lock] = [$this->at->url, new RedisMutex($this->at->url, 'a')];
        $apache = new Apache("(new Baton\\RedisMutex('$url', 'a', ttl: 600))->synchronized(fn () => sleep(600));");
        $request = $apache->start();
        until(fn () => $lock->status()->holders);
        $apache->master->signal($signal);
        self::assertSame('in', $lock->synchronized(fn () => 'in'));
    }
}
