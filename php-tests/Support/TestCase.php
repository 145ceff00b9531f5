<?php

namespace BatonTests\Support;

abstract class TestCase extends \PHPUnit\Framework\TestCase
{
    private $children = [];

    protected function tearDown(): void
    {
        \Baton\suspendWith(null);
        ini_restore('baton.timeout');
        array_map(fn ($child) => $child->kill(), $this->children);
        $this->children = [];
        // PHPUnit keeps each test to the end, and would so keep its servers and their descriptors.
        for ($class = new \ReflectionClass($this); $class->name !== self::class; $class = $class->getParentClass()) {
            foreach ($class->getProperties() as $property) {
                if ($property->class === $class->name && !$property->isStatic()) {
                    \Closure::bind(function () use ($property) {
                        unset($this->{$property->name});
                    }, $this, $class->name)();
                }
            }
        }
    }

    protected function spawn(\Closure $code, array $ini = [], array $wrapper = [])
    {
        return $this->children[] = Process::php($code, $ini, $wrapper);
    }

    /** A process that holds the lock from $make, or queues for it, until it is told to go on. */
    protected function contender(\Closure $make, array $ini = [], array $wrapper = [])
    {
        $call = '\\BatonTests\\Support\\Holder::run(%s);';
        $command = [...$wrapper, PHP_BINARY, ...Process::flags($ini), Script::write($make, $call)];
        return $this->children[] = new Process($command);
    }

    protected function holder(\Closure $make, array $ini = [], array $wrapper = [])
    {
        $holder = $this->contender($make, $ini, $wrapper);
        self::assertSame('in', $holder->next());
        return $holder;
    }

    /** A holder on another host is killed, so that its lock stays for its TTL. */
    protected function vanish(\Closure $make)
    {
        $this->holder($make, ['baton.table' => scratch() . '/table'])->kill();
    }

    /** A contender, once it has joined the queue of $lock. */
    protected function waiter(\Baton\Lock $lock, \Closure $make)
    {
        $before = waiting($lock);
        $waiter = $this->contender($make);
        until(fn () => waiting($lock) > $before, 'a waiter to queue');
        return $waiter;
    }

    protected static function release(Process $holder)
    {
        self::assertSame('out', $holder->tell()->next());
    }

    /** Starts $count processes, lets them go together, and returns what each says last. */
    protected function race($count, \Closure $code, array $ini = [])
    {
        $call = '\\BatonTests\\Support\\say(); $me = \\BatonTests\\Support\\hear(); \\BatonTests\\Support\\say(%s);';
        $command = [PHP_BINARY, ...Process::flags($ini), Script::write($code, $call)];
        $racers = array_map(fn () => $this->children[] = new Process($command), range(1, $count));
        array_map(fn ($racer) => $racer->next(), $racers);
        array_map(fn ($racer, $number) => $racer->tell($number), $racers, array_keys($racers));
        return array_map(fn ($racer) => $racer->next(120), $racers);
    }

    protected static function assertThrows($class, $message, callable $code)
    {
        $thrown = thrown($code);
        self::assertInstanceOf($class, $thrown, (string) $thrown);
        self::assertStringContainsString($message, $thrown->getMessage());
        return $thrown;
    }

    /** The lock refuses, and does not run the callback. */
    protected static function assertRefuses($class, $message, \Baton\Lock $lock, $timeout = null)
    {
        $code = fn () => self::fail('The callback ran');
        return self::assertThrows($class, $message, fn () => $lock->synchronized($code, $timeout));
    }

    protected static function needs($condition, $what)
    {
        $condition || self::markTestSkipped("Needs $what");
    }

    protected static function needsPcntl()
    {
        self::needs(extension_loaded('pcntl'), 'a PHP with pcntl');
    }

    protected static function needsRoot()
    {
        self::needs(posix_geteuid() === 0, 'root, to act as other users and to make namespaces');
    }
}
