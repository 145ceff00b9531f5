<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Support\CacheFlush;
use Baton\Support\Config;
use Baton\Support\Defaults;
use Baton\Support\RedisUrl;
use Baton\Support\Secret;
use Baton\Support\Text;
use think\App;
use think\Env;

/** @internal Turns config/baton.php into the settings of a Locks. */
final class Settings
{
    private readonly string $namespace;
    /** @var array<array-key, mixed> */
    private readonly array $cache;
    private readonly string $database;
    private readonly bool $isLaptop;

    /** Made before one of the project's applications has laid its own config over the project's. */
    public function __construct(private readonly App $app, private readonly DatabaseTransactions $transactions)
    {
        $this->readEnvironment();
        $app->config->set($app->config->get('baton', []) + (require __DIR__ . '/config.php'), 'baton');
        $this->cache = $app->config->get('cache', []);
        $this->database = (string) $app->config->get('database.default', '');
        // A stock project has neither a name nor an environment, so its database tells it from others.
        $database = $app->config->get('database.connections', [])[$this->database] ?? [];
        $file = $this->dotEnv();
        $this->isLaptop = Defaults::isLaptop(getenv('APP_ENV') ?: $file['APP_ENV'] ?? null);
        $this->namespace = Defaults::namespace(
            $app->config->get('app.name') ?? $file['APP_NAME'] ?? 'thinkphp',
            $file['APP_ENV'] ?? null,
            $file['ENV_NAME'] ?? null,
            stripos((string) ($database['type'] ?? ''), 'sqlite') === false ? $database['database'] ?? null : null,
        );
    }

    /** @return array<array-key, mixed> */
    public function toArray(): array
    {
        $settings = (array) $this->app->config->get('baton');
        [$isAuto, $hasUrl] = [($settings['driver'] ?? null) === 'auto', ($settings['url'] ?? '') !== ''];
        $cache = $isAuto ? $this->cache : $this->app->config->get('cache', []);
        $default = $isAuto ? (string) ($cache['default'] ?? '') : 'redis';
        if ($isAuto && $this->isLaptop) {
            $settings['driver'] = 'flock';
        } elseif ($isAuto) {
            $type = $default === '' ? 'null' : self::type($cache['stores'][$default] ?? []);
            // ThinkPHP has no such store, but packages add one.
            $isDatabase = preg_match('/(^|\\\\)(database|db)$/', $type) === 1;
            $type = $isDatabase ? $this->app->config->get("database.connections.$this->database.type", $type) : $type;
            $settings['driver'] = $hasUrl ? 'redis' : Defaults::driver($default, $type);
        }
        if (($settings['driver'] ?? null) === 'redis' && !$hasUrl) {
            $name = (string) (($settings['store'] ?? null) ?: $default);
            $settings = $this->onStore($name, Config::asArray($cache['stores'][$name] ?? []), $settings) + $settings;
        }
        if (($settings['driver'] ?? null) === 'redis') {
            $this->refuseClearing(Config::asArray($cache['stores'] ?? []), $settings);
        }
        if (($settings['namespace'] ?? null) === true) {
            $settings['namespace'] = $this->namespace;
        }
        $chosen = (string) ($settings['connection'] ?? '');
        unset($settings['store'], $settings['select'], $settings['connection'], $settings['user']);
        if (($settings['driver'] ?? null) === 'database') {
            $settings['connection'] = $this->transactions->lockOn($chosen === '' ? null : $chosen, $this->database);
        }
        return $settings;
    }

    /**
     * @param array<array-key, mixed> $store
     * @param array<array-key, mixed> $settings
     * @return array{url: Secret, prefix: string}
     */
    private function onStore(string $name, #[\SensitiveParameter] array $store, array $settings): array
    {
        if (self::type($store) !== 'redis') {
            throw new \InvalidArgumentException(sprintf(
                'config/cache.php has no Redis store %s. Set "store" or "url" in config/baton.php.',
                Text::quote($name),
            ));
        }
        $database = ($settings['select'] ?? '') === '' ? $store['select'] ?? 0 : $settings['select'];
        return [
            'url' => RedisUrl::of([$store], ['database' => $database] + $store),
            'prefix' => ($store['prefix'] ?? '') . ($settings['prefix'] ?? 'baton:'),
        ];
    }

    /**
     * @param array<array-key, mixed> $stores
     * @param array<array-key, mixed> $settings
     */
    private function refuseClearing(#[\SensitiveParameter] array $stores, #[\SensitiveParameter] array $settings): void
    {
        $url = Secret::of($settings['url'])->reveal();
        foreach ($stores as $name => $store) {
            // Less a scheme, or the directory of a socket.
            $host = basename((string) ($store['host'] ?? '127.0.0.1'));
            $isBeside = self::type($store) === 'redis' && str_contains($url, $host)
                && CacheFlush::neededIn((int) ($store['select'] ?? 0), $settings) !== null;
            if ($isBeside && !$this->sparesLocks((string) $store['type'])) {
                throw new \InvalidArgumentException(sprintf(
                    'Clearing the cache store %s would free held locks. Give it the type %s or a subclass of that.',
                    Text::quote($name),
                    RedisCache::class,
                ));
            }
        }
    }

    private function sparesLocks(string $type): bool
    {
        $isStock = !str_contains($type, '\\') || ltrim($type, '\\') === \think\cache\driver\Redis::class;
        return $isStock ? $this->app->cache instanceof Cache : is_a($type, RedisCache::class, true);
    }

    /** @param array<array-key, mixed> $store */
    private static function type(#[\SensitiveParameter] array $store): string
    {
        $type = $store === [] ? '' : strtolower((string) ($store['type'] ?? 'file'));
        return str_contains($type, 'redis') ? 'redis' : str_replace('think\cache\driver\\', '', ltrim($type, '\\'));
    }

    /**
     * Without the process's variables, which FPM, cron and a shell do not have alike.
     *
     * @return array<array-key, mixed>
     */
    private function dotEnv(): array
    {
        $env = new class extends Env {
            public function __construct()
            {
            }
        };
        foreach (['', '.' . $this->app->env->get('env_name')] as $suffix) {
            is_file($file = $this->app->getRootPath() . ".env$suffix") && $env->load($file);
        }
        return $env->get();
    }

    /** ThinkPHP's env() sees the process's variables only with PHP_ before them, or with E in variables_order. */
    private function readEnvironment(): void
    {
        $isNew = fn (string $value, int|string $name): bool
            => str_starts_with((string) $name, 'BATON_') && $this->app->env->get($name, '') === '';
        $variables = array_filter(getenv(), $isNew, ARRAY_FILTER_USE_BOTH);
        if ($variables !== []) {
            $this->app->env->set($variables);
            $this->app->config->load($this->app->getConfigPath() . 'baton' . $this->app->getConfigExt(), 'baton');
        }
    }
}
