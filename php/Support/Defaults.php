<?php

declare(strict_types=1);

namespace Baton\Support;

/** @internal The driver and the namespace of an application that leaves them to Baton. */
final class Defaults
{
    private const HOST_STORES = ['file', 'array', 'apc', 'wincache', 'octane', 'null', 'sqlite'];
    public const DATABASES = ['mysql', 'mariadb', 'pgsql'];

    /** Whether `auto` is the flock driver. In any other environment, a missing extension is an error. */
    public static function isLaptop(mixed $environment): bool
    {
        return !extension_loaded('baton') && in_array($environment, ['local', 'testing'], true);
    }

    /** The driver whose locks reach as far as a cache store of that type, or in a database of that type. */
    public static function driver(string $store, string $type): string
    {
        return match (true) {
            $type === 'redis' => 'redis',
            in_array($type, self::HOST_STORES, true) => 'local',
            in_array($type, self::DATABASES, true) => 'database',
            $type === '' => throw new \InvalidArgumentException(
                sprintf('Baton cannot choose a driver: config/cache.php has no store %s.', Text::quote($store)),
            ),
            default => throw new \InvalidArgumentException(sprintf(
                'Baton cannot choose a driver: the cache store %s (%s) may be shared by several hosts, and locks '
                . 'cannot be kept there. Set BATON_DRIVER to "redis" or "database" or, if only one host runs the '
                . 'application, its workers and its cron jobs, to "local".',
                Text::quote($store),
                Text::printable($type),
            )),
        };
    }

    /** With no colon, which would make it a level of every name, and no brace, which would be a hash tag. */
    public static function namespace(mixed ...$parts): string
    {
        $namespace = '';
        foreach (array_filter($parts, is_string(...)) as $part) {
            $namespace .= $part === '' ? '' : strtr($part, ':{}', '___') . '/';
        }
        return $namespace;
    }
}
