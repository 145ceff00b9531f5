<?php

namespace BatonTests\Bridges;

use Baton\Mutex;
use Baton\PhpLock\Adapter;
use Baton\RedisMutex;
use Baton\TimeoutException;
use BatonTests\Support\Redis;
use BatonTests\Support\TestCase;

use function BatonTests\Support\asStranger;
use function BatonTests\Support\isFree;
use function BatonTests\Support\thrown;

/** On Debian's php-lock, or on the one whose autoloader PHP_LOCK_AUTOLOAD names. */
final class PhpLockTest extends TestCase
{
    protected function setUp(): void
    {
        $autoload = getenv('PHP_LOCK_AUTOLOAD') ?: '/usr/share/php/Malkusch/Lock/autoload.php';
        self::needs(is_file($autoload), 'php-malkusch-lock, or PHP_LOCK_AUTOLOAD');
        require_once $autoload;
    }

    public function testIsAMutexThatRunsTheCodeUnderTheLock()
    {
        $adapter = new Adapter($lock = new Mutex(uniqid()));
        $typed = fn (\malkusch\lock\mutex\Mutex $mutex) => $mutex->synchronized(fn () => isFree($lock));
        self::assertFalse($typed($adapter));
        $looks = [];
        $check = function () use ($lock, &$looks) {
            $looks[] = isFree($lock);
            return true;
        };
        self::assertSame(['done', [true, false]], [$adapter->check($check)->then(fn () => 'done'), $looks]);
    }

    public function testOnlyItsOwnFailuresBecomePhpLocks()
    {
        $guard = asStranger(fn () => (new Mutex($this->getName()))->acquire());
        $holder = $this->holder(fn () => new Mutex('php-lock:busy'));
        $busy = new Mutex('php-lock:busy', 0.01);
        $late = thrown(fn () => (new Adapter($busy))->synchronized('time'));
        self::assertMatchesRegularExpression('/^malkusch.*TimeoutException$/i', $late::class);
        self::assertInstanceOf(TimeoutException::class, $late->getPrevious());
        $deadlock = thrown(fn () => (new Adapter(new Mutex($this->getName())))->synchronized('time'));
        self::assertSame('malkusch\lock\exception\lockacquireexception', strtolower($deadlock::class));
        $inner = fn () => (new Adapter(new Mutex(uniqid())))->synchronized(fn () => $busy->synchronized('time'));
        self::assertThrows(TimeoutException::class, 'php-lock:busy', $inner);
        self::release($holder);
        $guard->release();
    }

    public function testLostLockCarriesWhatTheCodeReturnedOrThrew()
    {
        $adapter = new Adapter(new RedisMutex(($redis = new Redis())->url(), 'a'));
        $lost = thrown(fn () => $adapter->synchronized(fn () => $redis->call('FLUSHALL') ? 7 : 0));
        self::assertStringEndsWith('\ExecutionOutsideLockException', $lost::class);
        self::assertSame([7, null], [$lost->getCodeResult(), $lost->getCodeException()]);
        [$own, $adapter] = [new \DomainException(), new Adapter(new RedisMutex(($redis = new Redis())->url(), 'a'))];
        $lost = thrown(fn () => $adapter->synchronized(fn () => $redis->call('FLUSHALL') && throw $own));
        self::assertSame([null, $own], [$lost->getCodeResult(), $lost->getCodeException()]);
    }
}
