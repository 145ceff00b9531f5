<?php

namespace BatonTests\Contract;

use function BatonTests\Support\isFree;
use function BatonTests\Support\thrown;

trait Calls
{
    public function testReturnsWhatTheCodeReturned()
    {
        foreach ([null, false, 0.5, "\xff\0", [1, [2]], new \stdClass()] as $value) {
            self::assertSame($value, $this->at->lock()->synchronized(fn () => $value));
        }
    }

    public function testResultByReferenceIsACopy()
    {
        $value = 1;
        $result = [$this->at->lock()->synchronized(function &() use (&$value) {
            return $value;
        })];
        $value++;
        self::assertSame([1], $result);
    }

    public function testRethrowsTheVeryObjectAndReleases()
    {
        $lock = $this->at->lock();
        foreach ([new \DomainException(), new \Error()] as $original) {
            self::assertSame($original, thrown(fn () => $lock->synchronized(fn () => throw $original)));
            self::assertNull($original->getPrevious());
            self::assertTrue(isFree($lock));
        }
    }

    public function testTakesEveryKindOfCallable()
    {
        $magic = new class {
            public function __call($name, $arguments)
            {
                return $name;
            }

            public function __invoke()
            {
                return 'invoked';
            }
        };
        $lock = $this->at->lock();
        self::assertSame(PHP_VERSION, $lock->synchronized('phpversion'));
        self::assertSame('anything', $lock->synchronized([$magic, 'anything']));
        self::assertSame('invoked', $lock->synchronized(timeout: 1, code: $magic));
        // Only a built-in function sees a callable as its caller does.
        $private = extension_loaded('baton') ? [$this, 'secretly'] : $this->secretly(...);
        self::assertSame('private', $lock->synchronized($private));
    }

    protected function secretly()
    {
        return 'private';
    }

    public function testRefusesAGeneratorFunction()
    {
        $generator = fn () => yield 1;
        foreach ([$generator, [$generator, '__invoke']] as $code) {
            self::assertThrows(\ValueError::class, 'generator', fn () => $this->at->lock()->synchronized($code));
            self::assertThrows(\ValueError::class, 'generator', fn () => $this->at->lock()->trySynchronized($code));
        }
    }

    public function testRefusesBadArguments()
    {
        $lock = $this->at->lock();
        foreach ([NAN, -1, -INF] as $timeout) {
            self::assertRefuses(\ValueError::class, '($timeout)', $lock, $timeout);
            self::assertThrows(\ValueError::class, '($timeout)', fn () => $this->at->lock(timeout: $timeout));
        }
        self::assertRefuses(\TypeError::class, 'must be of type ?float, string given', $lock, 'soon');
        $word = extension_loaded('baton') ? 'valid callback' : 'callable';
        self::assertThrows(\TypeError::class, $word, fn () => $lock->synchronized('no_such_function'));
        self::assertThrows(\ArgumentCountError::class, 'at least 1', fn () => $lock->synchronized());
        self::assertSame(1, $lock->synchronized(fn () => 1, '0.5'));
    }
}
