<?php

declare(strict_types=1);

namespace BatonBench;

use Illuminate\Cache\DatabaseLock;
use Illuminate\Database\QueryException;

/** Laravel's database lock. Under this load its statements deadlock in InnoDB, so they are repeated. */
final class PatientLock extends DatabaseLock
{
    public function acquire(): bool
    {
        return self::repeat(parent::acquire(...));
    }

    public function release(): bool
    {
        return self::repeat(parent::release(...));
    }

    private static function repeat(\Closure $statements): bool
    {
        try {
            return $statements();
        } catch (QueryException $failure) {
            return $failure->getCode() === '40001' ? self::repeat($statements) : throw $failure;
        }
    }
}
