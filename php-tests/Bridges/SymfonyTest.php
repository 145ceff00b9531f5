<?php

namespace BatonTests\Bridges;

use Baton\Locks;
use Baton\Symfony\BatonStore;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;
use Symfony\Component\Lock\Exception\LockAcquiringException;
use Symfony\Component\Lock\Exception\LockConflictedException;
use Symfony\Component\Lock\Exception\LockReleasingException;
use Symfony\Component\Lock\Exception\UnserializableKeyException;
use Symfony\Component\Lock\Key;
use Symfony\Component\Lock\LockFactory;

use function Baton\suspendWith;
use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\until;
use function BatonTests\Support\waiting;

final class SymfonyTest extends TestCase
{
    public const AUTOLOAD = '/usr/share/php/Symfony/Component/Lock/autoload.php';

    public static function drivers()
    {
        return [['local'], ['flock'], ['redis']];
    }

    private static function config($driver)
    {
        self::needs(is_file(self::AUTOLOAD), 'php-symfony-lock');
        require_once self::AUTOLOAD;
        $directory = scratch();
        $url = Redis::shared()->url();
        return ['driver' => $driver, 'namespace' => basename($directory), 'directory' => $directory, 'url' => $url];
    }

    private static function locks(array $config, $count, $timeout = INF)
    {
        $factory = new LockFactory(new BatonStore(new Locks($config), $timeout));
        return array_map(fn () => $factory->createLock('a'), range(1, $count));
    }

    private function spawnWithSymfony(\Closure $code)
    {
        return $this->spawn($code, ['include_path' => '/usr/share/php', 'auto_prepend_file' => self::AUTOLOAD]);
    }

    /** @dataProvider drivers */
    public function testTheKeyIsTheOwner($driver)
    {
        [$one, $two] = self::locks($config = self::config($driver), 2);
        $native = (new Locks($config))->lock('a');
        self::assertSame([true, true, false], [$one->acquire(), $one->acquire(true), $two->acquire()]);
        self::assertSame('busy', $native->trySynchronized('time', fn () => 'busy'));
        self::assertThrows(LockConflictedException::class, 'this thread', fn () => $two->acquire(true));
        $two->release();
        self::assertTrue($one->isAcquired());
        $one->release();
        self::assertSame([false, true], [$one->isAcquired(), $two->acquire()]);
        unset($two);
        gc_collect_cycles();
        self::assertTrue(isFree($native));
    }

    /** @dataProvider drivers */
    public function testReadersShareAndChangeMode($driver)
    {
        [$one, $two, $three] = self::locks(self::config($driver), 3);
        self::assertSame([true, true, false], [$one->acquireRead(), $two->acquireRead(), $three->acquire()]);
        self::assertSame([false, true], [$one->acquire(), $one->isAcquired()]);
        $two->release();
        self::assertSame([true, false], [$one->acquire(), $two->acquireRead()]);
        self::assertSame([true, true, false], [$one->acquireRead(), $two->acquireRead(), $three->acquire()]);
    }

    /**
     * @testWith ["local"]
     *           ["redis"]
     */
    public function testWaitingWriterDoesNotSlipInWhileTheHolderChangesMode($driver)
    {
        [$lock] = self::locks($config = self::config($driver), 1);
        $lock->acquire();
        $writer = $this->spawnWithSymfony(function () use ($config) {
            $lock = (new LockFactory(new BatonStore(new Locks($config))))->createLock('a');
            say($lock->acquire(true));
        });
        $locks = new Locks($config);
        until(fn () => waiting($locks->lock('a#writer')) + waiting($locks->lock('a')) === 1);
        self::assertTrue($lock->acquireRead());
        until(fn () => waiting($locks->lock('a')) === 1);
        self::assertThrows(LockConflictedException::class, '', fn () => $lock->acquire(true));
        self::assertTrue($lock->isAcquired() && $writer->isSilent());
        $lock->release();
        self::assertTrue($writer->next());
    }

    /** @dataProvider drivers */
    public function testBlockingWritersCountExactly($driver)
    {
        [$config, $file] = [self::config($driver), scratch() . '/count'];
        $this->race(4, function () use ($config, $file) {
            $factory = new LockFactory(new BatonStore(new Locks($config)));
            for ($i = 0; $i < 25; $i++) {
                ($lock = $factory->createLock('a'))->acquire(true);
                increment($file, 200);
                $lock->release();
            }
        }, ['include_path' => '/usr/share/php', 'auto_prepend_file' => self::AUTOLOAD]);
        self::assertStringEqualsFile($file, '100');
    }

    public function testWaitEndsWithItsTimeoutAndLeavesNothingHeld()
    {
        [$lock] = self::locks($config = self::config('local'), 1, 0.05);
        $holder = $this->holder(fn () => (new Locks($config))->lock('a'));
        self::assertThrows(LockConflictedException::class, "pid $holder->pid", fn () => $lock->acquire(true));
        suspendWith(fn () => \Fiber::suspend());
        self::assertThrows(LockConflictedException::class, "pid $holder->pid", fn () => $lock->acquire(true));
        self::release($holder);
        self::assertSame([], (new Locks($config))->statuses());
    }

    /** @dataProvider drivers */
    public function testFiberThatWaitsLetsTheHolderRun($driver)
    {
        [$one, $two] = self::locks(self::config($driver), 2);
        $one->acquire();
        suspendWith(fn () => \Fiber::suspend());
        ($waiter = new \Fiber(fn () => $two->acquire(true)))->start();
        self::assertTrue($waiter->isSuspended());
        $one->release();
        until(fn () => $waiter->resume() ?? $waiter->isTerminated());
        self::assertSame([true, false], [$two->isAcquired(), $one->acquire()]);
    }

    public function testLossAndOutageAreReportedInSymfonysTerms()
    {
        $redis = new Redis();
        [$lock] = self::locks(['url' => $redis->url()] + self::config('redis'), 1);
        $lock->acquire() && $redis->call('FLUSHALL');
        self::assertThrows(LockConflictedException::class, 'does not hold', fn () => $lock->refresh());
        self::assertFalse($lock->isAcquired());
        $lock->acquire() && $redis->call('FLUSHALL');
        self::assertThrows(LockReleasingException::class, '', fn () => $lock->release());
        $redis->process->kill();
        self::assertThrows(LockAcquiringException::class, '', fn () => $lock->acquire());
    }

    public function testKeyBelongsToOneStoreAndOneProcess()
    {
        $configs = [self::config('local'), self::config('local')];
        [$first, $second] = array_map(fn ($config) => new BatonStore(new Locks($config)), $configs);
        $first->save($key = new Key('a'));
        self::assertSame([true, false], [$first->exists($key), $second->exists($key)]);
        self::assertThrows(UnserializableKeyException::class, '', fn () => serialize($key));
    }
}
