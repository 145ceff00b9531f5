<?php

namespace BatonTests\Bridges;

use Baton\Locks;
use Baton\RedisMutex;
use Baton\Symfony\LeaseStore;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;
use Symfony\Component\Lock\Exception\LockAcquiringException;
use Symfony\Component\Lock\Exception\LockConflictedException;
use Symfony\Component\Lock\Key;
use Symfony\Component\Lock\Lock;
use Symfony\Component\Lock\LockFactory;
use Symfony\Component\Lock\Store\CombinedStore;
use Symfony\Component\Lock\Store\RedisStore;
use Symfony\Component\Lock\Strategy\UnanimousStrategy;

use function BatonTests\Support\increment;
use function BatonTests\Support\isFree;
use function BatonTests\Support\say;
use function BatonTests\Support\scratch;
use function BatonTests\Support\waiting;

final class LeaseStoreTest extends TestCase
{
    private const INI = ['include_path' => '/usr/share/php', 'auto_prepend_file' => SymfonyTest::AUTOLOAD];

    private $redis;
    private $url;
    private $factory;
    private $native;

    protected function setUp(): void
    {
        self::needs(is_file(SymfonyTest::AUTOLOAD), 'php-symfony-lock');
        require_once SymfonyTest::AUTOLOAD;
        $this->redis = new Redis();
        $this->url = "redis:?host[127.0.0.1:{$this->redis->port}]&dbindex=0&lazy=1&timeout=5";
        $this->factory = new LockFactory(new LeaseStore($this->url));
        $this->native = new RedisMutex($this->redis->url(), 'a');
    }

    private function locks($count, $ttl = 300.0)
    {
        return array_map(fn () => $this->factory->createLock('a', $ttl), range(1, $count));
    }

    /**
     * @testWith ["noeviction"]
     *           ["volatile-lru"]
     */
    public function testAnswersAsRedisStoreDoes($policy)
    {
        self::needs(extension_loaded('redis'), 'phpredis');
        $this->redis->call('CONFIG', 'SET', 'maxmemory', '100mb');
        $this->redis->call('CONFIG', 'SET', 'maxmemory-policy', $policy);
        ($client = new \Redis())->connect('127.0.0.1', $this->redis->port);
        $peer = new LockFactory(new RedisStore($client));
        [$ours, $theirs] = [$this->locks(3), array_map(fn () => $peer->createLock('peer'), range(1, 3))];
        mt_srand(7);
        for ($step = 0; $step < 1000; $step++) {
            [$who, $what] = [mt_rand(0, 2), ['acquire', 'acquireRead', 'release', 'isAcquired'][mt_rand(0, 3)]];
            self::assertSame($theirs[$who]->$what(), $ours[$who]->$what(), "Step $step: $what by $who");
        }
        array_map(fn ($lock) => $lock->release(), $ours);
        self::assertSame([], $this->redis->call('KEYS', 'baton:*'));
    }

    /**
     * @testWith ["acquire"]
     *           ["acquireRead"]
     */
    public function testExpiresUnlessItIsRefreshed($acquire)
    {
        [$brief, $next] = $this->locks(2, 0.5);
        $brief->$acquire();
        $brief->refresh(60);
        self::assertEqualsWithDelta(60_000, $this->redis->call('PTTL', 'baton:a'), 5000);
        $brief->refresh(0.3);
        self::assertTrue($next->acquire(true));
        self::assertSame([true, false], [$brief->isExpired(), $brief->isAcquired()]);
        $next->refresh(60);
        self::assertThrows(LockConflictedException::class, '', fn () => $brief->refresh());
        $brief->release();
        self::assertTrue($next->isAcquired());
    }

    /**
     * @testWith ["acquire"]
     *           ["acquireRead"]
     */
    public function testKeyOutlivesItsProcessAndAnotherReleasesIt($acquire)
    {
        $url = $this->url;
        $sender = $this->spawn(function () use ($url, $acquire) {
            (new Lock($key = new Key('a'), new LeaseStore($url), 60, autoRelease: false))->$acquire();
            say(serialize($key));
        }, self::INI);
        $lock = new Lock(unserialize($sender->next()), new LeaseStore($url), 60);
        $sender->wait();
        self::assertSame([false, true], [isFree($this->native), $lock->isAcquired()]);
        $lock->release();
        self::assertTrue(isFree($this->native));
    }

    public function testChangeOfModeAdmitsReadersAndNoWriter()
    {
        [$url, [$lock]] = [$this->url, $this->locks(1)];
        $lock->acquire();
        $reader = $this->waiter($this->native, fn () => (new RedisMutex($url, 'a'))->shared());
        $writer = $this->waiter($this->native, fn () => new RedisMutex($url, 'a'));
        self::assertTrue($lock->acquireRead());
        self::assertSame([2, 1], [count($this->native->status()->holders), waiting($this->native)]);
        self::assertSame(['in', false], [$reader->next(), $lock->acquire()]);
        $reader->tell();
        self::assertTrue($lock->acquire(true) && $writer->isSilent());
        $lock->release();
        self::assertSame('in', $writer->next());
    }

    public function testReaderThatExpiresWhileItWaitsToWriteFails()
    {
        [$brief, $other] = [$this->locks(1, 0.3)[0], $this->locks(1, 0.6)[0]];
        self::assertTrue($brief->acquireRead() && $other->acquireRead());
        self::assertThrows(LockConflictedException::class, 'expired', fn () => $brief->acquire(true));
    }

    public function testOwnerHasOneSharedLeaseHoweverOftenItTakesIt()
    {
        [$first, $second] = [$this->native->shared()->lease(10, 'me'), $this->native->shared()->lease(60, 'me')];
        self::assertTrue($first->tryAcquire() && $second->tryAcquire() && $first->isHeld());
        self::assertGreaterThan(10_000, $this->redis->call('PTTL', 'baton:a'));
        self::assertSame([true, false, true], [$first->release(), $second->release(), isFree($this->native)]);
    }

    public function testCombinedStoreReleasesOnEveryServer()
    {
        $stores = [new LeaseStore($this->url), new LeaseStore($this->redis->url() . '/1')];
        $factory = new LockFactory(new CombinedStore($stores, new UnanimousStrategy()));
        ($lock = $factory->createLock('a'))->acquire();
        $lock->release();
        self::assertTrue($factory->createLock('a')->acquire());
    }

    public function testWideReaderAboveKeepsAReaderFromWriting()
    {
        ($lock = $this->factory->createLock('a:1'))->acquireRead();
        self::assertFalse($this->native->wide()->shared()->synchronized(fn () => $lock->acquire()));
        self::assertTrue($lock->acquire());
    }

    public function testBlockingWritersCountExactly()
    {
        [$url, $file] = [$this->url, scratch() . '/count'];
        $this->race(4, function () use ($url, $file) {
            $lock = (new LockFactory(new LeaseStore($url)))->createLock('a');
            for ($i = 0; $i < 50; $i++) {
                // Two readers that both waited to write would wait for each other.
                ($i % 2 && $lock->acquireRead(true) && $lock->acquire()) || $lock->release() || $lock->acquire(true);
                increment($file, 200);
                $lock->release();
            }
        }, self::INI);
        self::assertStringEqualsFile($file, '200');
    }

    public function testWithNoPrefixItAndRedisStoreExcludeEachOther()
    {
        self::needs(extension_loaded('redis'), 'phpredis');
        ($client = new \Redis())->connect('127.0.0.1', $this->redis->port);
        $store = new LeaseStore(new Locks(['driver' => 'redis', 'url' => $this->url, 'prefix' => '']));
        [$old, $new] = [new Lock(new Key('a'), new RedisStore($client)), new Lock(new Key('a'), $store)];
        foreach ([[$old, $new], [$new, $old]] as [$first, $second]) {
            self::assertSame([true, false, false], [$first->acquire(), $second->acquire(), $second->acquireRead()]);
            $first->release();
        }
    }

    public function testTimeoutOutageAndWrongDriver()
    {
        [$holder] = $this->locks(1);
        $holder->acquire();
        $late = new Lock(new Key('a'), new LeaseStore($this->url, timeout: 0.05));
        self::assertThrows(LockConflictedException::class, 'Timed out', fn () => $late->acquire(true));
        $holder->release();
        $this->redis->process->kill();
        self::assertThrows(LockAcquiringException::class, '', fn () => $late->acquire());
        $local = new LeaseStore(new Locks());
        self::assertThrows(\LogicException::class, 'Use the redis driver', fn () => $local->save(new Key('a')));
    }
}
