<?php

declare(strict_types=1);

namespace Baton\PhpLock;

use Baton\AcquireException;
use Baton\Lock;
use Baton\LockLostException;
use Baton\TimeoutException;

// Mutex is an interface in php-lock 3, and an abstract class in 2. Here, so that a class map needs no entry for it.
// phpcs:disable PSR1.Files.SideEffects
$three = 'Malkusch\Lock\Mutex\AbstractMutex';
// @mago-expect analysis:non-existent-class-like
class_alias(class_exists($three) ? $three : \malkusch\lock\mutex\Mutex::class, BaseMutex::class);

/**
 * A Baton lock, for code that is typed against the Mutex of php-lock 2 or 3.
 *
 * @mago-expect analysis:non-existent-class-like
 */
final class Adapter extends BaseMutex
{
    public function __construct(private readonly Lock $lock)
    {
    }

    /**
     * @template T
     * @param callable(): T $code
     * @return T
     */
    public function synchronized(callable $code): mixed
    {
        $own = null;
        try {
            return $this->lock->synchronized(static function () use ($code, &$own): mixed {
                try {
                    return $code();
                } catch (\Throwable $own) {
                    throw $own;
                }
            });
        } catch (AcquireException | LockLostException $failure) {
            // That of a Baton lock further in is the code's own.
            throw $failure === $own ? $failure : self::translate($failure, $own);
        }
    }

    private static function translate(AcquireException|LockLostException $failure, ?\Throwable $own): \Throwable
    {
        $isThree = interface_exists('Malkusch\Lock\Mutex\Mutex');
        $class = ($isThree ? 'Malkusch\Lock\Exception\\' : 'malkusch\lock\exception\\') . match (true) {
            $failure instanceof LockLostException => 'ExecutionOutsideLockException',
            $failure instanceof TimeoutException => $isThree ? 'LockAcquireTimeoutException' : 'TimeoutException',
            default => 'LockAcquireException',
        };
        /** @var class-string<\malkusch\lock\exception\LockReleaseException> $class Or another with its constructor. */
        // @mago-expect analysis:unsafe-instantiation
        $translated = new $class($failure->getMessage(), 0, $failure);
        if ($failure instanceof LockLostException) {
            $own === null ? $translated->setCodeResult($failure->getResult()) : $translated->setCodeException($own);
        }
        return $translated;
    }
}
