<?php

declare(strict_types=1);

namespace Baton\ThinkPHP;

use Baton\Support\Config;
use Baton\Support\Defaults;
use Baton\Support\RedisUrl;
use Baton\Support\Text;
use think\App;

/** @internal Turns config/baton.php into the settings of a Locks. */
final class Settings
{
    private readonly string $namespace;
    /** @var array<array-key, mixed> */
    private readonly array $cache;

    /** Made before one of the project's applications has laid its own config over the project's. */
    public function __construct(private readonly App $app)
    {
        $this->readEnvironment();
        $app->config->set($app->config->get('baton', []) + (require __DIR__ . '/config.php'), 'baton');
        $this->cache = $app->config->get('cache', []);
        // A stock project has neither a name nor an environment, so its database tells it from others.
        $database = $app->config->get('database.connections', [])[$app->config->get('database.default', '')] ?? [];
        $this->namespace = Defaults::namespace(
            $app->config->get('app.name') ?? $app->env->get('app_name', 'thinkphp'),
            $app->env->get('app_env'),
            $app->env->get('env_name'),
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
        if ($isAuto) {
            $type = $default === '' ? 'null' : self::type($cache['stores'][$default] ?? []);
            $settings['driver'] = $hasUrl ? 'redis' : Defaults::driver($default, $type);
        }
        if (($settings['driver'] ?? null) === 'redis' && !$hasUrl) {
            $name = (string) (($settings['store'] ?? null) ?: $default);
            $settings = $this->onStore($name, Config::asArray($cache['stores'][$name] ?? []), $settings) + $settings;
        }
        if (($settings['namespace'] ?? null) === true) {
            $settings['namespace'] = $this->namespace;
        }
        unset($settings['store'], $settings['select']);
        return $settings;
    }

    /**
     * @param array<array-key, mixed> $store
     * @param array<array-key, mixed> $settings
     * @return array{url: \Baton\Support\Secret, prefix: string}
     */
    private function onStore(string $name, #[\SensitiveParameter] array $store, array $settings): array
    {
        if (self::type($store) !== 'redis') {
            throw new \InvalidArgumentException(sprintf(
                'config/cache.php has no Redis store %s. Set "store" or "url" in config/baton.php.',
                Text::quote($name),
            ));
        }
        $own = (int) ($store['select'] ?? 0);
        $database = ($settings['select'] ?? '') === '' ? $own : $settings['select'];
        if ((int) $database === $own && !$this->sparesLocks((string) $store['type'])) {
            throw new \InvalidArgumentException(sprintf(
                'Clearing the cache store %s would free held locks. Give it the type %s or a subclass of that, '
                . 'or set "select" in config/baton.php to another database.',
                Text::quote($name),
                RedisCache::class,
            ));
        }
        return [
            'url' => RedisUrl::of([$store], ['database' => $database] + $store),
            'prefix' => ($store['prefix'] ?? '') . ($settings['prefix'] ?? 'baton:'),
        ];
    }

    private function sparesLocks(string $type): bool
    {
        $isStock = !str_contains($type, '\\') || ltrim($type, '\\') === \think\cache\driver\Redis::class;
        return $isStock ? $this->app->cache instanceof Cache : is_a($type, RedisCache::class, true);
    }

    /** @param array<array-key, mixed> $store */
    private static function type(#[\SensitiveParameter] array $store): string
    {
        $type = strtolower((string) ($store['type'] ?? 'file'));
        return str_contains($type, 'redis') ? 'redis' : str_replace('think\cache\driver\\', '', ltrim($type, '\\'));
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
