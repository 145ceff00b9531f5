<?php

declare(strict_types=1);

namespace Baton\Fallback;

/** @internal Stands in for the extension's classes where it is not loaded, and refuses to lock. */
final class MissingExtension
{
    private const STAND_INS = [
        'Baton\Mutex' => self::class,
        'Baton\FlockMutex' => self::class,
        'Baton\RedisMutex' => self::class,
        'Baton\DatabaseMutex' => self::class,
        'Baton\Monitor' => PlainMonitor::class,
        'Baton\Guard' => PlainGuard::class,
        'Baton\DoubleCheck' => PlainCheck::class,
    ];

    /** Variadic, so that named arguments get as far as the message. */
    public function __construct(#[\SensitiveParameter] mixed ...$arguments)
    {
        throw self::error();
    }

    /** @param array<mixed> $arguments */
    public static function __callStatic(string $method, #[\SensitiveParameter] array $arguments): never
    {
        throw self::error();
    }

    /** The interface, the records and the exceptions need no code, so their stubs serve. */
    public static function autoload(string $class): void
    {
        $stub = dirname(__DIR__, 2) . '/stubs/' . substr($class, strlen('Baton\\')) . '.php';
        if ($class !== '' && isset(self::STAND_INS[$class])) {
            class_alias(self::STAND_INS[$class], $class);
        } elseif (preg_match('/^Baton\\\\(Lock|Status|Claim|\w+Exception)$/D', $class) === 1 && is_file($stub)) {
            require $stub;
        }
    }

    public static function check(): void
    {
        if (!extension_loaded('baton')) {
            throw self::error();
        }
    }

    public static function error(): \LogicException
    {
        $ini = php_ini_loaded_file();
        return new \LogicException(sprintf(
            'The baton extension is not loaded in this PHP (%s, %s), and only the flock driver locks without it. '
            . 'Install it as the README of baton/baton says, add "extension=baton" to %s, and restart FPM or the '
            . 'workers.',
            PHP_VERSION,
            PHP_SAPI,
            $ini === false ? 'php.ini' : $ini,
        ));
    }
}
